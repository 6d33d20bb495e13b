package main

import (
	"context"
	"errors"
	"sync"
	"time"
)

var (
	errTimeout   = errors.New("the provider timed out")
	errThrottled = errors.New("429 Too Many Requests")
)

// provider stands in for a payment provider. Like a real one's sandbox, it has
// cards that misbehave: "flaky" fails twice, "busy" is throttled once, and
// "broken" never works.
type provider struct {
	mu      sync.Mutex
	calls   map[string]int
	charged map[string]int // cents, by idempotency key
	repeats int            // calls for a key that was already charged
}

func newProvider() *provider {
	return &provider{calls: map[string]int{}, charged: map[string]int{}}
}

func (pr *provider) charge(ctx context.Context, p payment, key string) error {
	select {
	case <-time.After(100 * time.Millisecond):
	case <-ctx.Done():
		return ctx.Err()
	}

	pr.mu.Lock()
	defer pr.mu.Unlock()
	pr.calls[key]++
	switch {
	case pr.charged[key] > 0:
		pr.repeats++
	case p.Card == "broken", p.Card == "flaky" && pr.calls[key] <= 2:
		return errTimeout
	case p.Card == "busy" && pr.calls[key] == 1:
		return errThrottled
	default:
		pr.charged[key] = p.Cents
	}
	return nil
}
