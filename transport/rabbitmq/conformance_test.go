package rabbitmq_test

import (
	"testing"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, kind := range []rabbitserver.Kind{rabbitserver.Classic, rabbitserver.Quorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server := rabbitserver.Shared(t)
			transporttest.Run(t, transporttest.Target{
				NewQueue: func(t *testing.T) (transport.Broker, transport.Options) {
					broker, err := transport.FromURL(server.URL())
					testkit.Must(t, err)
					return broker, transport.Options{Queue: newSite(t, server, kind).name}
				},
				Exclusive: true,
				Creates:   true,
				Fenced:    true,
				Binary:    true,
			})
		})
	}
}
