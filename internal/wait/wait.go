// Package wait holds the ways of waiting that a context can cut short.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// For returns f's result, unless ctx ends first. It is for calls that ignore
// contexts, and f is left to end by itself.
func For[T any](ctx context.Context, f func() (T, error)) (none T, _ error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Do is [For] with no value.
func Do(ctx context.Context, f func() error) error {
	_, err := For(ctx, func() (struct{}, error) { return struct{}{}, f() })
	return err
}

// Signal wakes the one goroutine that waits on it, now or next time.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait reports whether the signal came before ctx ended.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-s:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
