package transporttest

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/drover/drover/transport"
)

func checkInfo(r *rig) {
	c := r.worker()
	info := c.Info()
	if info.System == "" || info.Name == "" || info.Identity == "" || info.MaxBatch < 1 || info.MaxReceivers < 1 {
		r.Errorf("Info needs a System, Name, Identity, MaxBatch and MaxReceivers: %+v", info)
	}
	if info.ReceiveLimit < 0 || info.Retry < transport.RetryUnsupported || info.Retry > transport.RetryByCopy {
		r.Errorf("Info has a ReceiveLimit or Retry out of range: %+v", info)
	}
	r.must("Receive", c.answer().err)
	if later := c.Info(); !reflect.DeepEqual(later, info) {
		r.Errorf("Info changed from %+v to %+v", info, later)
	}
	if again := r.tool().Info().Identity; again != info.Identity {
		r.Errorf("one queue has the identities %q and %q", info.Identity, again)
	}
	other := *r
	other.broker, other.opts = r.target.NewQueue(r.t)
	if other.tool().Info().Identity == info.Identity {
		r.Errorf("two queues share the identity %q", info.Identity)
	}
}

// refused checks that Open, or else the first Receive, fails with ErrSetup.
func (r *rig) refused(opts transport.Options, what string) {
	r.Helper()
	c, err := r.tryOpen(opts)
	if err == nil {
		err = c.prefetch(1).answer().err
	}
	if !errors.Is(err, transport.ErrSetup) {
		r.Errorf("%s gave the error %v, want ErrSetup", what, err)
	}
}

func checkMissingQueue(r *rig) {
	if r.target.OpensMissing {
		r.Skip("the broker opens missing queues")
	}
	r.opts.Queue += "-missing"
	r.opts.Create = false
	r.refused(r.opts, "a missing queue")
}

func checkCreate(r *rig) {
	if r.target.Creates {
		r.opts.Queue += "-missing"
		r.opts.Create = true
		r.open(r.opts).close()
	}
	r.opts.Create = false
	r.send("a")
	r.opts.Create = true
	r.ack(r.worker().one("a"))
}

func checkOpenTakesNothing(r *rig) {
	r.send("a")
	r.open(r.opts)
	time.Sleep(moment)
	if d := r.worker().one("a"); d.Receives != 1 {
		r.Errorf("Receives is %d, so Open took the message", d.Receives)
	}
}

func checkFirstReceive(r *rig) {
	c := r.worker()
	if first := c.answer(); first.err != nil || len(first.deliveries) > 0 {
		r.Fatalf("the first Receive on an empty queue returned %q, %v", ids(first.deliveries), first.err)
	}
	c.quiet(moment, "from an empty queue")
	r.send("a")
	r.ack(c.one("a"))
}

func checkDelivery(r *rig) {
	sent := message("a")
	if r.target.Binary {
		for b := range 256 {
			sent.Body = append(sent.Body, byte(b))
		}
	}
	start := time.Now()
	r.sendMessages(sent)
	c := r.worker()
	d := c.expect("a")[0]

	native := d.Native()
	if native == nil {
		r.Errorf("Native returned nil")
	}
	scribble(reflect.ValueOf(native), 0)
	r.intact(d, sent)
	r.hasHistory(d, transport.History{})
	if d.Receives != 1 || d.Lost() || d.Header("absent") != "" {
		r.Errorf("Receives is %d, Lost is %t and an absent header is %q", d.Receives, d.Lost(), d.Header("absent"))
	}
	if c.Info().Grouped && d.Group != sent.Group {
		r.Errorf("Group is %q, want %q", d.Group, sent.Group)
	}
	// The broker's clock is not ours.
	if !d.SentAt.IsZero() && d.SentAt.Sub(start).Abs() > 5*time.Minute {
		r.Errorf("SentAt is %v for a message sent at %v", d.SentAt, start)
	}
	if lease := r.target.Lease; lease > 0 && (d.Expires.Before(start) || time.Until(d.Expires) > lease+slack) {
		r.Errorf("Expires is %v for a lease of %v taken after %v", d.Expires, lease, start)
	}
	if !d.Ceiling.IsZero() && (d.Ceiling.Before(d.Expires) || d.Ceiling.Before(start)) {
		r.Errorf("Ceiling is %v, with Expires at %v", d.Ceiling, d.Expires)
	}
	r.ack(d)
}

// scribble wipes the bytes and maps that a handler could reach from v.
func scribble(v reflect.Value, depth int) {
	if depth > 8 {
		return
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		scribble(v.Elem(), depth+1)
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				scribble(v.Field(i), depth+1)
			}
		}
	case reflect.Slice, reflect.Map:
		if v.Kind() == reflect.Slice {
			for i := range v.Len() {
				scribble(v.Index(i), depth+1)
			}
		}
		v.Clear()
	}
}

func checkLimit(r *rig) {
	want := []string{"a", "b", "c", "d", "e"}
	r.send(want...)
	c := r.worker()
	var got []string
	for _, limit := range []int{1, 2, 2} {
		held := c.take(limit)
		r.ack(held...)
		got = append(got, ids(held)...)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Errorf("received %q, want %q", got, want)
	}
}

// checkCompeting has two workers receive and ack from several goroutines each.
func checkCompeting(r *rig) {
	want := []string{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"}
	ctx, stop := context.WithCancel(r.ctx())
	defer stop()
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		got     []string
	)
	handle := func(d *transport.Delivery) {
		if err := d.Ack(ctx); err != nil {
			r.Errorf("Ack: %v", err)
		}
		mu.Lock()
		defer mu.Unlock()
		if got = append(got, d.ID); len(got) == len(want) {
			stop()
		}
	}

	r.send(want...)
	workers := []*client{r.worker().prefetch(3), r.worker().prefetch(3)}
	for _, c := range workers {
		for range min(c.Info().MaxReceivers, 2) {
			running.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
					deliveries, err := c.Receive(ctx, 3)
					if err != nil && ctx.Err() == nil {
						r.Errorf("Receive: %v", err)
						stop()
					}
					for _, d := range deliveries {
						running.Go(func() { handle(d) })
					}
				}
			})
		}
	}
	<-ctx.Done()
	for _, c := range workers {
		c.close()
	}
	running.Wait()
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Errorf("two workers received %q, want %q", got, want)
	}
}

func checkPrefetch(r *rig) {
	c := r.open(r.opts)
	as[transport.Prefetcher](c)
	r.send("a", "b", "c", "d", "e")
	c.quiet(moment, "before any Prefetch")
	held := c.prefetch(2).take(2)
	c.quiet(moment, "with 2 unsettled and a Prefetch of 2")
	r.ack(held[0])
	c.take(1)
	c.prefetch(4).take(2)
}

func checkPrefetchZero(r *rig) {
	c := r.worker()
	as[transport.Prefetcher](c)
	r.must("Receive", c.answer().err)
	r.send("a", "b")
	time.Sleep(moment) // for the broker to push them
	c.prefetch(0)

	left := []string{"a", "b", "c"}
	for more := true; more; {
		pushed, _ := c.Receive(ended(), 1)
		for _, d := range pushed {
			left = slices.DeleteFunc(left, func(id string) bool { return id == d.ID })
			r.ack(d)
		}
		more = len(pushed) > 0
	}
	r.send("c")
	c.quiet(moment, "after a Prefetch of 0")
	// Whatever c has not handed out must be free for others.
	got := ids(r.worker().take(len(left)))
	if slices.Sort(got); !slices.Equal(got, left) {
		r.Errorf("another worker received %q, want %q", got, left)
	}
}
