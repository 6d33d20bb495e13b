package middleware

import (
	"errors"
	"time"
)

// verdict is a handler's error together with what it asks for.
type verdict outcome

func (v *verdict) Unwrap() error { return v.err }

func (v *verdict) Error() string {
	if v.err == nil {
		return "no cause given"
	}
	return v.err.Error()
}

// Permanent dead-letters the message now.
func Permanent(err error) error {
	return &verdict{err: err, kind: Dead, reason: ReasonPermanent}
}

// RetryAfter spends an attempt and asks for the next one after d.
func RetryAfter(err error, d time.Duration) error {
	return &verdict{err: err, kind: Failed, delay: d, chosen: true}
}

// Unavailable tries the message later without spending an attempt.
func Unavailable(err error) error {
	return &verdict{err: err, kind: Deferred}
}

// UnavailableFor is [Unavailable], with the next try after d if that is above zero.
func UnavailableFor(err error, d time.Duration) error {
	return &verdict{err: err, kind: Deferred, delay: d, chosen: d > 0}
}

// judge reads a handler's result.
func judge(err error) outcome {
	if err == nil {
		return outcome{kind: Done}
	}
	if v, ok := errors.AsType[*verdict](err); ok {
		out := outcome(*v)
		out.err = err // with whatever the handler wrapped around it
		return out
	}
	return outcome{kind: Failed, err: err}
}
