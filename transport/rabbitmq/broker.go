// Package rabbitmq is Drover's adapter for RabbitMQ classic and quorum queues.
// Importing it registers the amqp:// and amqps:// schemes.
//
// See docs/rabbitmq.md for URL forms, rights and helper queues.
package rabbitmq

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

const (
	defaultConsumerTimeout = 30 * time.Minute
	// defaultDialTimeout is for one host, so that a dead one soon gives way to the next.
	defaultDialTimeout = 10 * time.Second
)

func init() {
	for _, scheme := range []string{"amqp", "amqps"} {
		transport.Register(scheme, fromURL)
	}
}

// Broker is one virtual host, reached by a dial func of the team's own.
type Broker struct {
	// Dial opens a new connection, which Drover closes. An open queue has one
	// for consuming and, once it needs it, one for publishing. Leave the
	// client's Config.Recovery nil, and its heartbeats on.
	Dial func(ctx context.Context) (*amqp.Connection, error)
	// ConsumerTimeout is how long the broker lets a delivery stay unsettled.
	// Clients cannot ask. Zero means RabbitMQ's default of 30 minutes.
	ConsumerTimeout time.Duration

	address string // as the URL gave it
}

var (
	urlPattern    = regexp.MustCompile(`^([^:]+://(?:[^/?#]*@)?)([^/?#@]*)([/?][^#@]*)?$`)
	urlParameters = []string{
		"auth_mechanism", "cacertfile", "certfile", "channel_max", "connection_timeout",
		"consumer_timeout", "heartbeat", "keyfile", "server_name_indication",
	}
	// errURL stands in for the parsers' errors, which quote the password.
	errURL = errors.New("the URL is not of the form amqp://USER:PASSWORD@HOST:PORT,HOST:PORT/VHOST?NAME=VALUE; " +
		"percent-encode any of @ / ? # % and space within a part, and give heartbeat, connection_timeout and channel_max as whole numbers")
)

func fromURL(text string) (transport.Broker, error) {
	parts := urlPattern.FindStringSubmatch(text)
	if parts == nil {
		return nil, errURL
	}
	var hosts hostList
	addresses := strings.Split(parts[2], ",")
	for _, address := range addresses {
		one := parts[1] + address + parts[3]
		uri, err := amqp.ParseURI(one)
		if err != nil || address == "" || uri.Port > 65535 {
			return nil, errURL
		}
		if uri.Scheme == "amqp" && uri.CACertFile+uri.CertFile+uri.KeyFile != "" {
			return nil, errors.New("the URL names certificates, but amqp:// does not use TLS; start it with amqps://")
		}
		hosts.hosts = append(hosts.hosts, host{url: one, uri: uri})
	}

	_, query, _ := strings.Cut(parts[3], "?")
	params, err := url.ParseQuery(query)
	if err != nil {
		return nil, errURL
	}
	for name := range params {
		if !slices.Contains(urlParameters, name) {
			return nil, fmt.Errorf("the URL has the unknown parameter %q; use %s", name, strings.Join(urlParameters, ", "))
		}
	}
	b := &Broker{Dial: hosts.dial, address: addresses[0]}
	if params.Has("consumer_timeout") {
		if b.ConsumerTimeout, err = time.ParseDuration(params.Get("consumer_timeout")); err != nil || b.ConsumerTimeout <= 0 {
			return nil, errors.New("the URL's consumer_timeout is not a positive duration; write it like 30m or 2h")
		}
	}
	return b, nil
}

type hostList struct {
	hosts []host
	first atomic.Int64 // moves past each host that fails
}

// dial tries each host once. One host that is merely down makes the whole an
// outage, whatever the others said.
func (l *hostList) dial(ctx context.Context) (*amqp.Connection, error) {
	var failures []string
	var refused error
	down := false
	first := int(l.first.Load())
	for i := range l.hosts {
		at := (first + i) % len(l.hosts)
		conn, err := l.hosts[at].dial(ctx)
		if err == nil {
			return conn, nil
		}
		l.first.Store(int64(at + 1))
		failures = append(failures, err.Error())
		refused, down = err, down || dialRemedy(err) == ""
		if ctx.Err() != nil {
			break
		}
	}
	if down {
		return nil, errors.New(strings.Join(failures, "; "))
	}
	return nil, refused
}

type host struct {
	url string
	uri amqp.URI
}

func (h host) dial(ctx context.Context) (*amqp.Connection, error) {
	timeout := defaultDialTimeout
	if h.uri.ConnectionTimeout > 0 {
		timeout = time.Duration(h.uri.ConnectionTimeout) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName("drover")
	inTime := func() bool { return true }
	conn, err := amqp.DialConfig(h.url, amqp.Config{
		Properties: properties,
		Dial: func(network, addr string) (net.Conn, error) {
			socket, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			inTime = context.AfterFunc(ctx, func() { _ = socket.Close() })
			return closingSocket{socket, bufio.NewReaderSize(socket, readBuffer)}, nil
		},
	})
	if !inTime() {
		err = fmt.Errorf("no answer: %w", ctx.Err())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", net.JoinHostPort(h.uri.Host, strconv.Itoa(h.uri.Port)), err)
	}
	return conn, nil
}

// closingSocket closes itself when a read fails, as on missed heartbeats. The
// client would first wait for any blocked write, which only closing ends.
type closingSocket struct {
	net.Conn
	reader *bufio.Reader
}

// readBuffer saves system calls: the client itself reads 4 KiB at a time.
const readBuffer = 64 << 10

func (s closingSocket) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	if err != nil {
		_ = s.Close()
	}
	return n, err
}

// dialRemedy says how to mend a failed dial, or returns "" if waiting may.
func dialRemedy(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "give the broker's CA as cacertfile, and a host name that its certificate has"
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return "check the certificate paths"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "that port does not speak TLS: use the TLS port, or amqp://"
	}
	if errors.Is(err, amqp.ErrSASL) {
		return "choose an auth_mechanism that the broker offers"
	}
	if errors.Is(err, amqp.ErrCredentials) || refusal(err) == amqp.AccessRefused {
		return "check the user name and password"
	}
	if refusal(err) == amqp.NotAllowed && !strings.Contains(err.Error(), "limit") {
		return "check that the virtual host exists and that the user has permissions in it"
	}
	return ""
}
