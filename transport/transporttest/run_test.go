package transporttest

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
)

const testLease = 2 * time.Second

// verdict records what a check says, in place of failing the test.
type verdict struct {
	testing.TB
	mu       sync.Mutex
	said     []string
	cleanups []func()
}

func (v *verdict) Errorf(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.said = append(v.said, fmt.Sprintf(format, args...))
}

func (v *verdict) Fatalf(format string, args ...any) { v.Errorf(format, args...); runtime.Goexit() }
func (v *verdict) Skipf(format string, args ...any)  { v.Fatalf("skipped: "+format, args...) }
func (v *verdict) Skip(args ...any)                  { v.Skipf("%v", args) }
func (v *verdict) Cleanup(f func())                  { v.cleanups = append(v.cleanups, f) }

// judge runs one check on a flawed broker, in virtual time, and returns its complaints.
func judge(t *testing.T, name string, f flaw) (said string) {
	f.spec.Lease = testLease
	target := Target{Lease: testLease, Exclusive: true, Binary: true, Fenced: true}
	target.NewQueue = func(*testing.T) (transport.Broker, transport.Options) {
		b, queue := memory.New(), rand.Text()
		b.Declare(queue, f.spec)
		return flawedBroker{b, f}, transport.Options{Queue: queue}
	}
	synctest.Test(t, func(t *testing.T) {
		r, v := newRig(t, target), &verdict{TB: t}
		r.TB = v
		var running sync.WaitGroup
		for _, check := range checks {
			if check.name == name {
				running.Go(func() { check.run(r) })
			}
		}
		running.Wait()
		for _, cleanup := range slices.Backward(v.cleanups) {
			cleanup()
		}
		said = strings.Join(v.said, "\n")
	})
	return said
}

func doNothing(transport.Receipt) error { return nil }
func ackOnly(r transport.Receipt) error { return r.Ack(context.Background()) }

func TestChecksCatchFlaws(t *testing.T) {
	type (
		delivery = transport.Delivery
		history  = transport.History
		sweep    = transport.Sweep
	)
	pretend := func(transport.Receipt) (time.Time, error) { return time.Now().Add(testLease), nil }
	for _, c := range []struct {
		name, check, want string
		flaw              flaw
	}{
		{"ack is dropped", "Ack", "received", flaw{ack: doNothing}},
		{"ack is dropped with its context", "AckUnderEndedContext", "after it was acked", flaw{ack: doNothing}},
		{"two workers get one message", "Competing", "two workers received", flaw{delivery: func(d *delivery) { d.ID = "a" }}},
		{"release deletes", "Release", "want 1 messages", flaw{release: ackOnly}},
		{"release waits for the lease", "Release", "only when its lease ends", flaw{release: doNothing}},
		{"retry rounds down", "Retry", "came back in 2s", flaw{retry: func(d *time.Duration, _ *history) { *d = d.Truncate(time.Second) }}},
		{"retry forgets", "Retry", "has History", flaw{retry: func(_ *time.Duration, h *history) { h.Losses = 0 }}},
		{"retry is misdescribed", "Retry", "Receives is 1", flaw{info: func(i *transport.Info) { i.Retry = transport.RetryInPlace }}},
		{"extend only pretends", "Extend", "while another worker was extending", flaw{extend: pretend}},
		{"a stale receipt is honoured", "Expiry", "want ErrLeaseLost", flaw{extend: pretend}},
		{"Expires is late", "Expiry", "before Expires", flaw{delivery: func(d *delivery) { d.Expires = d.Expires.Add(time.Second) }}},
		{"redelivery is not counted", "Close", "Receives is 1", flaw{delivery: func(d *delivery) { d.Receives = 1 }}},
		{"a body is mended", "Delivery", "and body", flaw{delivery: func(d *delivery) { d.Body = []byte(strings.ToValidUTF8(string(d.Body), "?")) }}},
		{"limit is ignored", "Limit", "with a limit of 1", flaw{limit: 10}},
		{"identity is constant", "Info", "share the identity", flaw{info: func(i *transport.Info) { i.Identity = "queue" }}},
		{"a missing queue opens", "MissingQueue", "want ErrSetup", flaw{}},
		{"Exclusive is ignored", "Exclusive", "the active one", flaw{options: func(o *transport.Options) { o.Exclusive = false }}},
		{"groups are shared", "Groups", "held its group", flaw{info: func(i *transport.Info) { i.Grouped = true }}},
		{"dead-lettering deletes", "DeadLetter", "the dead letters are []", flaw{
			deadLetter: func(r transport.Receipt, _ transport.Failure) error { return ackOnly(r) },
		}},
		{"a dead letter has no error", "DeadLetter", "Failure is", flaw{deadLetter: func(r transport.Receipt, f transport.Failure) error {
			f.Error = ""
			return r.DeadLetter(context.Background(), f)
		}}},
		{"redrive purges", "Redrive", "want 1 messages", flaw{sweep: func(s *sweep) {
			if s.Action == transport.Redrive {
				s.Action = transport.Purge
			}
		}}},
		{"progress is not told", "Purge", "Done counted 0", flaw{sweep: func(s *sweep) { s.Done = nil }}},
		{"looking counts as progress", "Purge", "only looks", flaw{sweep: func(s *sweep) { s.Done(1) }}},
		{"an error from Choose is lost", "SweepInterrupted", "the error from Choose", flaw{sweep: func(s *sweep) {
			choose := s.Choose
			s.Choose = func(l transport.DeadLetter) (bool, error) { chosen, _ := choose(l); return chosen, nil }
		}}},
		{"dead letters are not counted", "Depth", "Depth is", flaw{depth: func(d *transport.Depth) { d.Dead = 0 }}},
		{"prefetch is exceeded", "Prefetch", "a Prefetch of 2", flaw{prefetch: func(n int) int { return n + 1 }}},
		{"prefetch never stops", "PrefetchZero", "a Prefetch of 0", flaw{prefetch: func(n int) int { return max(n, 1) }}},
		{"isolate leaves the original", "Isolate", "after it was acked", flaw{spec: memory.Spec{Retry: memory.RetryUnsupported}, isolate: doNothing}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if said := judge(t, c.check, c.flaw); !strings.Contains(said, c.want) {
				t.Errorf("%s said %q, want %q", c.check, said, c.want)
			}
		})
	}
}

// The memory broker's own tests cannot reach these checks.
func TestChecksPassSoundOptionalInterfaces(t *testing.T) {
	push := flaw{prefetch: func(n int) int { return n }}
	for check, sound := range map[string]flaw{
		"Prefetch":     push,
		"PrefetchZero": push,
		"Competing":    push,
		"Isolate":      {spec: memory.Spec{Retry: memory.RetryUnsupported}, isolate: ackOnly},
	} {
		if said := judge(t, check, sound); said != "" {
			t.Errorf("%s said %q", check, said)
		}
	}
}
