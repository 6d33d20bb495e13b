package middleware

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

var errPanic = errors.New("panic")

// recovering turns a handler's panic into one failed attempt.
func recovering(log *slog.Logger, next Handler) Handler {
	return func(ctx context.Context, m *Message) (err error) {
		defer catch(log, &err)
		return next(ctx, m)
	}
}

// catch must be deferred. It logs a panic with its stack and stores it in err.
func catch(log *slog.Logger, err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("%w: %v", errPanic, value)
		log.Error("recovered from a panic", "error", Describe(*err), "stack", string(debug.Stack()))
	}
}
