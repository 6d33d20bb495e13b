package transporttest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/drover/drover/transport"
)

// failure has the longest Error that an adapter can be given.
func failure() transport.Failure {
	return transport.Failure{
		Reason:   "exhausted",
		Error:    strings.Repeat("refusé ", 256),
		Attempts: 5,
		Queue:    "source",
		Time:     time.Now().Truncate(time.Second),
	}
}

// kill sends messages and has c dead-letter them.
func (c *client) kill(ids ...string) {
	c.r.Helper()
	c.r.send(ids...)
	for range ids {
		c.r.must("DeadLetter", c.take(1)[0].DeadLetter(c.r.ctx(), failure()))
	}
}

// sweep skips the check if the action is refused, as the contract allows.
func (r *rig) sweep(ctx context.Context, s transport.Sweep) error {
	r.Helper()
	tool := r.tool()
	defer tool.close()
	err := as[transport.Sweeper](tool).Sweep(ctx, s)
	if errors.Is(err, errors.ErrUnsupported) {
		r.Skipf("Sweep: %v", err)
	}
	return err
}

// dead waits until the dead letters are those in want, which is sorted.
func (r *rig) dead(want ...string) (letters []transport.DeadLetter) {
	r.Helper()
	var got []string
	look := transport.Sweep{Action: transport.Keep, Choose: func(letter transport.DeadLetter) (bool, error) {
		letters, got = append(letters, letter), append(got, letter.ID)
		return true, nil
	}}
	look.Done = func(n int) { r.Errorf("Done counted %d letters in a sweep that only looks", n) }
	if !eventually(func() bool {
		letters, got = nil, nil
		r.must("Sweep", r.sweep(r.ctx(), look))
		slices.Sort(got)
		return slices.Equal(got, want)
	}) {
		r.Fatalf("the dead letters are %q, want %q", got, want)
	}
	return letters
}

// sweepOne applies an action to the letter with an ID.
func (r *rig) sweepOne(action transport.Action, id string) {
	r.Helper()
	done := 0
	r.must("Sweep", r.sweep(r.ctx(), transport.Sweep{
		Action: action,
		Choose: func(letter transport.DeadLetter) (bool, error) { return letter.ID == id, nil },
		Done:   func(n int) { done += n },
	}))
	if done != 1 {
		r.Errorf("Done counted %d letters, want 1", done)
	}
}

func checkDeadLetter(r *rig) {
	r.send("a")
	c, want := r.worker(), failure()
	r.must("DeadLetter", c.one("a").DeadLetter(r.ctx(), want))
	r.gone(c, "after it was dead-lettered")
	if _, ok := c.Queue.(transport.Sweeper); !ok {
		return
	}
	letter := r.dead("a")[0]
	r.same(letter.Message, message("a"))
	for name := range letter.Headers {
		if strings.HasPrefix(name, transport.HeaderPrefix) {
			r.Errorf("the letter's Headers include Drover's own %s", name)
		}
	}
	if c.Info().Grouped && letter.Group != message("a").Group {
		r.Errorf("the letter's Group is %q, want %q", letter.Group, message("a").Group)
	}
	// The error may be cut to fit.
	got := letter.Failure
	if got.Reason != want.Reason || got.Attempts != want.Attempts || got.Queue != want.Queue ||
		!got.Time.Equal(want.Time) || !strings.HasPrefix(got.Error, want.Error[:64]) {
		r.Errorf("the letter's Failure is %+v, want %+v", got, want)
	}
}

func checkRedrive(r *rig) {
	c := r.worker()
	as[transport.Sweeper](c)
	c.kill("kept")
	r.send("a")
	d := c.one("a")
	if c.Info().Retry == transport.RetryByCopy {
		r.must("Retry", d.Retry(r.ctx(), 0, history()))
		d = c.one("a")
	}
	r.must("DeadLetter", d.DeadLetter(r.ctx(), failure()))
	r.dead("a", "kept")

	r.sweepOne(transport.Redrive, "a")
	d = c.one("a")
	r.hasHistory(d, transport.History{})
	if d.Receives != 1 {
		r.Errorf("Receives is %d after a redrive", d.Receives)
	}
	r.ack(d)
	r.dead("kept")
}

func checkPurge(r *rig) {
	c := r.worker()
	as[transport.Sweeper](c)
	c.kill("a", "kept")
	r.dead("a", "kept")
	r.sweepOne(transport.Purge, "a")
	r.dead("kept")
	c.quiet(moment, "after a purge")
}

func checkSweepInterrupted(r *rig) {
	c := r.worker()
	as[transport.Sweeper](c)
	left := []string{"a", "b", "c"}
	c.kill(left...)
	r.dead(left...)

	enough := errors.New("enough")
	err := r.sweep(r.ctx(), transport.Sweep{Action: transport.Purge, Choose: func(letter transport.DeadLetter) (bool, error) {
		if len(left) < 3 {
			return false, enough
		}
		left = slices.DeleteFunc(left, func(id string) bool { return id == letter.ID })
		return true, nil
	}})
	if !errors.Is(err, enough) {
		r.Errorf("Sweep returned %v, want the error from Choose", err)
	}
	r.dead(left...)

	// Whether this sweep notices in time to fail does not matter.
	ctx, cancel := context.WithCancel(r.ctx())
	defer cancel()
	_ = r.sweep(ctx, transport.Sweep{Action: transport.Purge, Choose: func(transport.DeadLetter) (bool, error) {
		cancel()
		return false, nil
	}})
	r.dead(left...)
}

// checkSweepEnds dead-letters one more message for each letter that is seen.
func checkSweepEnds(r *rig) {
	const tooMany = 12 // a sweep may judge "when it began" by a coarse clock
	c := r.worker()
	sweeper := as[transport.Sweeper](c)
	c.kill("a")
	r.dead("a")

	ctx := r.ctx()
	seen, result := make(chan chan struct{}), make(chan error, 1)
	go func() {
		result <- sweeper.Sweep(ctx, transport.Sweep{Choose: func(transport.DeadLetter) (bool, error) {
			resume := make(chan struct{})
			select {
			case seen <- resume:
			case <-ctx.Done():
			}
			select {
			case <-resume:
			case <-ctx.Done():
			}
			return false, ctx.Err()
		}})
	}()
	for n := range tooMany {
		select {
		case resume := <-seen:
			c.kill(strings.Repeat("b", n+1))
			time.Sleep(moment / 2)
			close(resume)
		case err := <-result:
			r.must("Sweep", err)
			return
		}
	}
	r.Errorf("Sweep goes on for as long as letters arrive")
}

func checkDepth(r *rig) {
	c := r.open(r.opts)
	measurer := as[transport.Measurer](c)
	await := func(want transport.Depth) {
		r.Helper()
		var got transport.Depth
		is := func(count, want int) bool { return count == want || count == transport.Unknown }
		if !eventually(func() bool {
			var err error
			got, err = measurer.Depth(r.ctx())
			r.must("Depth", err)
			// A message hidden in place looks held to some brokers.
			hidden := c.Info().Retry == transport.RetryInPlace && is(got.InFlight, want.Delayed) && is(got.Delayed, 0)
			return is(got.Ready, want.Ready) && is(got.Dead, want.Dead) &&
				(hidden || is(got.InFlight, want.InFlight) && is(got.Delayed, want.Delayed))
		}) {
			r.Fatalf("Depth is %+v, want %+v", got, want)
		}
	}
	r.send("a", "b", "c")
	await(transport.Depth{Ready: 3})

	held := c.prefetch(prefetch).take(3)
	r.ack(held[0])
	r.must("DeadLetter", held[1].DeadLetter(r.ctx(), failure()))
	want := transport.Depth{Dead: 1}
	if c.Info().Retry == transport.RetryUnsupported {
		r.ack(held[2])
	} else {
		r.must("Retry", held[2].Retry(r.ctx(), 2*patience, history()))
		want.Delayed = 1
	}
	await(want)
}
