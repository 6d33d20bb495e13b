package chaos

import (
	"context"
	"slices"
	"time"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/transport"
)

// sabotage breaks a promise from outside Drover, to show that the audit can fail.
type sabotage string

const (
	ackEarly  sabotage = "ack early"
	unfenced  sabotage = "unfenced"
	forgetful sabotage = "forgetful"
)

func (s sabotage) store(honest idempotency.Store) idempotency.Store {
	switch s {
	case unfenced:
		return laxStore{honest, idempotency.Busy}
	case forgetful:
		return laxStore{honest, idempotency.Done}
	}
	return honest
}

// laxStore grants the claims that it should have answered with one state, and renews all.
type laxStore struct {
	idempotency.Store
	overlooks idempotency.State
}

func (s laxStore) Claim(ctx context.Context, claims []idempotency.Claim) ([]idempotency.Record, error) {
	records, err := s.Store.Claim(ctx, claims)
	for i := range records {
		if records[i].State == s.overlooks {
			records[i].State = idempotency.Claimed
		}
	}
	return records, err
}

func (s laxStore) Renew(_ context.Context, claims []idempotency.Claim) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(claims)), nil
}

// hastyBroker is the URL of a polled broker, whose messages it acks on receipt.
type hastyBroker string

func (url hastyBroker) Open(ctx context.Context, opts transport.Options) (transport.Queue, error) {
	broker, err := transport.FromURL(string(url))
	if err != nil {
		return nil, err
	}
	queue, err := broker.Open(ctx, opts)
	return hastyQueue{queue}, err
}

type hastyQueue struct{ transport.Queue }

func (q hastyQueue) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	deliveries, err := q.Queue.Receive(ctx, limit)
	for _, d := range deliveries {
		if d.Ack(ctx) == nil {
			d.Receipt, d.Expires = spentReceipt{d.Receipt}, time.Time{}
		}
	}
	return deliveries, err
}

type spentReceipt struct{ transport.Receipt }

func (spentReceipt) Ack(context.Context) error { return nil }
