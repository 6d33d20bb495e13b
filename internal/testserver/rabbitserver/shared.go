package rabbitserver

import (
	"errors"
	"net"
	"os"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testserver"
)

// URLVariable names the user's own broker, for Shared to use.
const URLVariable = "TEST_AMQP_URL"

var shared testserver.Shared[*Server]

// Shared returns the one server of this test binary, or skips the test if
// there is none to be had. TestMain must call StopShared. Tests that restart
// or block a server use Private.
func Shared(t testing.TB) *Server {
	t.Helper()
	return shared.Require(t, "RabbitMQ", func() (*Server, error) {
		if url := os.Getenv(URLVariable); url != "" {
			return external(url)
		}
		return Start()
	})
}

// StopShared stops the server that Shared started, if any.
func StopShared() { shared.Stop() }

// Private starts a server that ends with the test, or skips the test.
func Private(t testing.TB, config ...string) *Server {
	t.Helper()
	return testserver.Private(t, "RabbitMQ", func() (*Server, error) { return Start(config...) })
}

// PrivateCluster starts three nodes that end with the test. They are slow to
// start, so it skips the test unless TEST_RABBITMQ_CLUSTER is set.
func PrivateCluster(t testing.TB) *Cluster {
	t.Helper()
	if os.Getenv("TEST_RABBITMQ_CLUSTER") == "" {
		t.Skip("set TEST_RABBITMQ_CLUSTER=1 to test on three nodes")
	}
	return testserver.Private(t, "RabbitMQ", StartCluster)
}

func external(url string) (*Server, error) {
	uri, err := amqp.ParseURI(url)
	if err != nil {
		return nil, errors.New(URLVariable + " is not an AMQP URL with one host")
	}
	return &Server{url: url, addr: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}, nil
}
