package middleware

import (
	"bytes"
	"context"
)

// Handler processes one message. Its result is its only way to settle it: nil
// means done, and any other error spends one attempt unless [Permanent] or
// [Unavailable] says otherwise.
type Handler func(ctx context.Context, m *Message) error

// Message is one attempt at a message. It is the handler's own copy: changing
// it changes no retry or dead letter.
type Message struct {
	// ID is the producer's or the envelope's ID. It stays the same through
	// retries and redrive, and is empty if the producer gave none.
	ID string
	// Type is the envelope's event type, if there is an envelope.
	Type string
	// Body is the payload, out of its envelope.
	Body []byte
	// Attempt counts from 1.
	Attempt int
	// IdempotencyKey is the same for every attempt and every duplicate of this
	// work. Pass it to providers that accept one.
	IdempotencyKey string

	job *Job
}

// Header returns a header of any type as text, or "" if there is none. An
// envelope's own attributes come before the broker's.
func (m *Message) Header(name string) string {
	if m.job == nil {
		return ""
	}
	return m.job.view.Header(name)
}

// Native returns a copy of the broker's own message. Each adapter names its type.
func (m *Message) Native() any {
	if m.job == nil {
		return nil
	}
	return m.job.Delivery.Native()
}

func (j *Job) message() *Message {
	return &Message{
		ID:             j.view.ID,
		Type:           j.view.Type,
		Body:           bytes.Clone(j.view.Body),
		Attempt:        j.history.Failures + 1,
		IdempotencyKey: j.key,
		job:            j,
	}
}
