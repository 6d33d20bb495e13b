package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/wait"
	"github.com/drover/drover/transport"
)

// defaultDialTimeout is for one host, so that a dead one soon gives way to the next.
const defaultDialTimeout = 10 * time.Second

type host struct {
	// plainURL has amqp:// even for TLS, which goes below the socket that the client is given.
	plainURL string
	uri      amqp.URI
}

// dial tries each host once. One host that is merely down makes the whole an
// outage, whatever the others said.
func (b *broker) dial(ctx context.Context) (*amqp.Connection, error) {
	var failures []string
	var refused error
	down := false
	first := int(b.firstHost.Load())
	for i := range b.hosts {
		at := (first + i) % len(b.hosts)
		config, err := b.config(ctx)
		if err != nil {
			return nil, err
		}
		conn, err := b.hosts[at].dial(ctx, config)
		if err == nil {
			return conn, nil
		}
		b.firstHost.Store(int64(at + 1))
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

func (b *broker) config(ctx context.Context) (amqp.Config, error) {
	config := amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName("drover")
	if b.configure == nil {
		return config, nil
	}
	err := b.configure(ctx, &config)
	switch {
	case err != nil:
	case config.Recovery != nil:
		err = fmt.Errorf("%w: with the client's own recovery an old delivery can ack a new message; leave Config.Recovery nil", transport.ErrSetup)
	case config.TLSClientConfig != nil && b.hosts[0].uri.Scheme != "amqps":
		err = fmt.Errorf("%w: Config.TLSClientConfig is set, but amqp:// does not use TLS; start the URL with amqps://", transport.ErrSetup)
	}
	return config, err
}

func (h host) dial(ctx context.Context, config amqp.Config) (*amqp.Connection, error) {
	timeout := defaultDialTimeout
	if h.uri.ConnectionTimeout > 0 {
		timeout = time.Duration(h.uri.ConnectionTimeout) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	address := net.JoinHostPort(h.uri.Host, strconv.Itoa(h.uri.Port))
	conn, err := h.logIn(ctx, address, config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return conn, nil
}

func (h host) logIn(ctx context.Context, address string, config amqp.Config) (*amqp.Connection, error) {
	secure, err := h.tlsConfig(config.TLSClientConfig)
	if err != nil {
		return nil, err
	}
	raw, err := reach(ctx, address, config.Dial)
	if err != nil {
		return nil, err
	}
	inTime := context.AfterFunc(ctx, func() { _ = raw.Close() })

	var conn *amqp.Connection
	s, err := openSocket(ctx, raw, secure)
	if err == nil {
		config.Dial = func(string, string) (net.Conn, error) { return s, nil }
		conn, err = amqp.DialConfig(h.plainURL, config)
	}
	if !inTime() {
		err = fmt.Errorf("no answer: %w", ctx.Err())
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	s.frameMax.Store(int64(conn.Config.FrameSize))
	return conn, nil
}

// reach connects with the team's own dial func, if there is one. That takes no
// context, so a connection that comes too late is closed.
func reach(ctx context.Context, address string, own func(network, address string) (net.Conn, error)) (net.Conn, error) {
	if own == nil {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	keep := make(chan func() bool, 1)
	raw, err := wait.For(ctx, func() (net.Conn, error) {
		raw, err := own("tcp", address)
		if err == nil {
			keep <- context.AfterFunc(ctx, func() { _ = raw.Close() })
		}
		return raw, err
	})
	if err == nil {
		(<-keep)()
	}
	return raw, err
}

// tlsConfig adds the URL's certificates to the team's own settings. It is nil for amqp://.
func (h host) tlsConfig(own *tls.Config) (*tls.Config, error) {
	if h.uri.Scheme != "amqps" {
		return nil, nil
	}
	config := own.Clone()
	if config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	config.ServerName = cmp.Or(config.ServerName, h.uri.ServerName, h.uri.Host)
	if h.uri.CACertFile != "" {
		pem, err := os.ReadFile(h.uri.CACertFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(pem)
	}
	if h.uri.CertFile != "" && h.uri.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(h.uri.CertFile, h.uri.KeyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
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
