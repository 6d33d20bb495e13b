package middleware_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/drover/drover/middleware"
)

// A handler is a plain func, and its verdict keeps the error that it wraps.
// Programs use these names through package worker.
func Example() {
	errNegative := errors.New("amount must be positive")
	charge := middleware.JSON(func(_ context.Context, _ *middleware.Message, p struct{ Amount int }) error {
		if p.Amount <= 0 {
			return middleware.Permanent(errNegative)
		}
		return nil
	})

	for _, body := range []string{`{"amount": 500}`, `{"amount": -1}`} {
		err := charge(context.Background(), &middleware.Message{Body: []byte(body)})
		fmt.Println(err, errors.Is(err, errNegative))
	}
	// Output:
	// <nil> false
	// amount must be positive true
}
