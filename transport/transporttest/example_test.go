package transporttest_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/transport/transporttest"
)

func ExampleRun() {
	var t *testing.T // your test's

	const lease = 2 * time.Second
	broker := memory.New()
	transporttest.Run(t, transporttest.Target{
		NewQueue: func(*testing.T) (transport.Broker, transport.Options) {
			name := rand.Text()
			broker.Declare(name, memory.Spec{Lease: lease})
			return broker, transport.Options{Queue: name}
		},
		Lease:        lease,
		Exclusive:    true,
		Binary:       true,
		OpensMissing: true,
	})
}
