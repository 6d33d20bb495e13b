// Package rabbitmq is Drover's adapter for RabbitMQ classic and quorum queues.
// Importing it registers the amqp:// and amqps:// schemes.
//
// See docs/rabbitmq.md for URL forms, rights and helper queues.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

const defaultConsumerTimeout = 30 * time.Minute

func init() {
	for _, scheme := range []string{"amqp", "amqps"} {
		transport.Register(scheme, func(url string) (transport.Broker, error) { return New(url, nil) })
	}
}

// broker is one virtual host.
type broker struct {
	hosts     []host
	firstHost atomic.Int64 // moves past each host that fails
	address   string       // the first, as the URL gave it
	configure func(context.Context, *amqp.Config) error
	// consumerTimeout is how long a delivery may stay unsettled. Clients cannot ask.
	consumerTimeout time.Duration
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

// New returns the broker at a URL. Before each connection, configure may change
// the client's config: to bring the team's own TLS settings, credentials or
// proxy. It must leave Recovery nil, since Drover reconnects by itself.
func New(brokerURL string, configure func(context.Context, *amqp.Config) error) (transport.Broker, error) {
	parts := urlPattern.FindStringSubmatch(brokerURL)
	if parts == nil {
		return nil, errURL
	}
	addresses := strings.Split(parts[2], ",")
	b := &broker{address: addresses[0], configure: configure, consumerTimeout: defaultConsumerTimeout}
	for _, address := range addresses {
		one := parts[1] + address + parts[3]
		uri, err := amqp.ParseURI(one)
		if err != nil || address == "" || uri.Port > 65535 {
			return nil, errURL
		}
		if uri.Scheme == "amqp" && uri.CACertFile+uri.CertFile+uri.KeyFile != "" {
			return nil, errors.New("the URL names certificates, but amqp:// does not use TLS; start it with amqps://")
		}
		b.hosts = append(b.hosts, host{plainURL: "amqp" + one[len(uri.Scheme):], uri: uri})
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
	if params.Has("consumer_timeout") {
		if b.consumerTimeout, err = time.ParseDuration(params.Get("consumer_timeout")); err != nil || b.consumerTimeout <= 0 {
			return nil, errors.New("the URL's consumer_timeout is not a positive duration; write it like 30m or 2h")
		}
	}
	return b, nil
}
