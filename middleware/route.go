package middleware

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/drover/drover/internal/payload"
)

// JSON decodes each body into a T for h. A body that does not decode is dead-lettered.
func JSON[T any](h func(context.Context, *Message, T) error) Handler {
	return func(ctx context.Context, m *Message) error {
		value, err := payload.Decode[T](m.Body)
		if err != nil {
			return &verdict{err: err, kind: Dead, reason: ReasonMalformed}
		}
		return h(ctx, m, value)
	}
}

// Route passes each message to the handler for its type, or else to fallback.
// With no fallback, an unknown type is dead-lettered.
func Route(by payload.Selector, routes map[string]Handler, fallback Handler) Handler {
	routes = maps.Clone(routes)
	return func(ctx context.Context, m *Message) error {
		name, err := m.view().Select(by)
		if err != nil && !errors.Is(err, payload.ErrMissing) {
			return &verdict{err: err, kind: Dead, reason: ReasonMalformed}
		}
		if h := routes[name]; h != nil {
			return h(ctx, m)
		}
		if fallback != nil {
			return fallback(ctx, m)
		}
		if err == nil {
			err = fmt.Errorf("no route for %s %.100q", by, name)
		}
		return &verdict{err: err, kind: Dead, reason: ReasonUnknownType}
	}
}

// view shares the index that the message's keys were read with, unless the
// team's middleware has changed the message since.
func (m *Message) view() *payload.View {
	if j := m.job; j != nil && m.ID == j.view.ID && m.Type == j.view.Type && bytes.Equal(m.Body, j.view.Body) {
		return &j.view
	}
	var none payload.Envelope
	view, _ := none.Open(m.ID, m.Body, m)
	view.Type = m.Type
	return &view
}
