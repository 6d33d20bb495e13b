package idempotency

import "context"

// Held is the claim under which a handler runs, and the store that granted it.
type Held struct {
	// Store granted the claim.
	Store Store
	// Claim has the key and its owner token.
	Claim Claim
}

type heldKey struct{}

// NewContext returns a context that carries held.
func NewContext(ctx context.Context, held *Held) context.Context {
	return context.WithValue(ctx, heldKey{}, held)
}

// FromContext returns the claim of the handler that was given ctx. It lets a
// store record "done" inside the handler's own transaction. It is nil when the
// guard is off, and in a batch handler.
func FromContext(ctx context.Context) *Held {
	held, _ := ctx.Value(heldKey{}).(*Held)
	return held
}
