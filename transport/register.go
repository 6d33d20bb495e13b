package transport

import (
	"strings"

	"github.com/drover/drover/internal/registry"
)

var brokers = registry.Registry[Broker]{Packages: map[string]string{
	"amqp":       "transport/rabbitmq",
	"amqps":      "transport/rabbitmq",
	"memory":     "transport/memory",
	"servicebus": "transport/servicebus",
	"sqs":        "transport/sqs",
}}

// Register makes a URL scheme known to [FromURL]. Adapters call it from init.
// The constructor checks the URL and does no I/O.
func Register(scheme string, construct func(url string) (Broker, error)) {
	brokers.Add(scheme, construct)
}

// FromURL returns the broker that a URL or a Service Bus connection string
// names. It does not connect.
func FromURL(url string) (Broker, error) {
	scheme := registry.Scheme(url)
	if scheme == "" && strings.Contains(strings.ToLower(url), "endpoint=sb://") {
		scheme = "servicebus"
	}
	return brokers.New(scheme, url)
}
