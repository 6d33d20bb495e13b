package memory_test

import (
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	var running sync.WaitGroup
	for name, spec := range map[string]memory.Spec{
		"Default":        {},
		"InPlace":        {Retry: memory.RetryInPlace, ReceiveLimit: 10},
		"Unsupported":    {Retry: memory.RetryUnsupported},
		"Grouped":        {Grouped: true},
		"GroupedInPlace": {Grouped: true, Retry: memory.RetryInPlace},
	} {
		spec.Lease = 2 * time.Second
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				transporttest.Run(t, transporttest.Target{
					NewQueue: func(*testing.T) (transport.Broker, transport.Options) {
						b, queue := memory.New(), rand.Text()
						b.Declare(queue, spec)
						return b, transport.Options{Queue: queue}
					},
					Lease:        spec.Lease,
					Exclusive:    true,
					Binary:       true,
					OpensMissing: true,
					Creates:      true,
					Fenced:       true,
				})
			})
		})
	}
	running.Wait()
}
