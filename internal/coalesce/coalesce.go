// Package coalesce turns calls that arrive together into one round trip.
package coalesce

import (
	"sync"
	"time"
)

// Batcher gathers items from many goroutines and sends them in batches. It
// runs no goroutine while idle. Set its fields before its first use.
type Batcher[In, Out any] struct {
	// Send makes one round trip, under a deadline of its own. It returns one
	// result an item, or an error for them all.
	Send func(items []In) ([]Out, error)
	// MaxSize is the most items in a batch.
	MaxSize int
	// MaxSending is how many batches may be on their way at once. Items that
	// arrive meanwhile form the next batch, so batches grow with the load.
	MaxSending int
	// Linger is how long a batch waits to fill. With zero, a lone item goes at once.
	Linger time.Duration

	mu       sync.Mutex
	waiting  []*batch[In, Out]
	sending  int
	lastSize int
}

type batch[In, Out any] struct {
	items  []In
	ripe   bool // may be sent before it is full
	linger *time.Timer
	thens  []func(Out, error)
}

// Add adds item to a batch, and has then called with its result. The next
// batch waits for then, so it must not block.
func (b *Batcher[In, Out]) Add(item In, then func(Out, error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	open := b.openBatch()
	open.items, open.thens = append(open.items, item), append(open.thens, then)
	b.wake()
}

// Do adds item to a batch and waits for its result.
func (b *Batcher[In, Out]) Do(item In) (result Out, err error) {
	var done sync.WaitGroup
	done.Add(1)
	b.Add(item, func(out Out, failure error) {
		result, err = out, failure
		done.Done()
	})
	done.Wait()
	return result, err
}

func (b *Batcher[In, Out]) openBatch() *batch[In, Out] {
	if n := len(b.waiting); n > 0 && len(b.waiting[n-1].items) < b.MaxSize {
		return b.waiting[n-1]
	}
	open := &batch[In, Out]{items: make([]In, 0, b.lastSize), thens: make([]func(Out, error), 0, b.lastSize), ripe: b.Linger == 0}
	if !open.ripe {
		open.linger = time.AfterFunc(b.Linger, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			open.ripe = true
			b.wake()
		})
	}
	b.waiting = append(b.waiting, open)
	return open
}

func (b *Batcher[In, Out]) due() bool {
	return len(b.waiting) > 0 && (b.waiting[0].ripe || len(b.waiting[0].items) == b.MaxSize)
}

func (b *Batcher[In, Out]) wake() {
	if b.sending < b.MaxSending && b.due() {
		b.sending++
		go b.sendAll()
	}
}

func (b *Batcher[In, Out]) sendAll() {
	for next := b.take(); next != nil; next = b.take() {
		results, err := b.Send(next.items)
		if err != nil {
			results = make([]Out, len(next.items))
		}
		for i, then := range next.thens {
			then(results[i], err)
		}
	}
}

// take returns the next batch to send, or nil, which ends the caller's turn.
func (b *Batcher[In, Out]) take() *batch[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.due() {
		b.sending--
		return nil
	}
	next := b.waiting[0]
	b.waiting[0] = nil
	b.waiting = b.waiting[1:]
	b.lastSize = len(next.items)
	if next.linger != nil {
		next.linger.Stop()
	}
	return next
}
