package memory

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/transport"
)

// Whatever workers do, each message ends exactly once, a group's messages
// arrive in order, and nothing is left behind.
func TestRandomSchedules(t *testing.T) {
	for seed := range uint64(120) {
		synctest.Test(t, func(t *testing.T) { runSchedule(t, seed) })
	}
}

func runSchedule(t *testing.T, seed uint64) {
	random, ctx := rand.New(rand.NewPCG(seed, 0)), t.Context()
	spec := Spec{Grouped: seed%2 == 0, Retry: RetryMode(seed % 3)}
	b := New()
	b.Declare("q", spec)
	left := map[string][]string{} // of each group, the IDs that have not ended
	const total = 60
	for i := range total {
		m := transport.Message{ID: strconv.Itoa(i)}
		if spec.Grouped {
			m.Group = strconv.Itoa(random.IntN(5))
		}
		left[m.Group] = append(left[m.Group], m.ID)
		b.Send("q", m)
	}

	var held []*transport.Delivery
	ended, dead := 0, 0
	end := func(d *transport.Delivery) {
		i := slices.Index(left[d.Group], d.ID)
		if i < 0 {
			t.Fatalf("seed %d: %s ended twice", seed, d.ID)
		}
		left[d.Group] = slices.Delete(left[d.Group], i, i+1)
		ended++
	}
	for step := 0; ended < total; step++ {
		if depth := b.Depth("q"); depth.Ready+depth.InFlight+depth.Delayed != total-ended || depth.Dead != dead || step > 1e5 {
			t.Fatalf("seed %d: %+v at step %d, with %d ended", seed, depth, step, ended)
		}
		if len(held) == 0 || random.IntN(5) == 0 {
			time.Sleep(time.Duration(random.IntN(12)) * time.Second)
			q, _ := b.Open(ctx, transport.Options{Queue: "q"})
			batch, _ := q.Receive(ctx, 1+random.IntN(6))
			next := map[string]int{}
			for _, d := range batch {
				if spec.Grouped && left[d.Group][next[d.Group]] != d.ID {
					t.Fatalf("seed %d: received %s out of the order %v", seed, d.ID, left[d.Group])
				}
				next[d.Group]++
			}
			held = append(held, batch...)
			continue
		}
		i := random.IntN(len(held))
		d := held[i]
		held = slices.Delete(held, i, i+1)
		switch roll := random.IntN(20); {
		case roll == 0:
			b.Revoke("q")
		case roll < 3:
			_, _ = d.Extend(ctx) // and then forgotten
		case roll < 6:
			_ = d.Release(ctx, transport.History{})
		case roll < 9:
			_ = d.Retry(ctx, time.Duration(random.IntN(40))*time.Second, transport.History{})
		case roll < 11 && d.DeadLetter(ctx, transport.Failure{}) == nil:
			dead++
			end(d)
		case d.Ack(ctx) == nil:
			end(d)
		}
	}
	if q := b.queue("q"); len(q.groups)+q.ready.Len()+q.timed.Len() > 0 {
		t.Fatalf("seed %d: %d groups, %d ready and %d timed entries are left", seed, len(q.groups), q.ready.Len(), q.timed.Len())
	}
}
