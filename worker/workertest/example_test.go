package workertest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/drover/drover/worker"
	"github.com/drover/drover/worker/workertest"
)

// The test's own *testing.T.
var t *testing.T

// TestExamples runs the examples, which need a *testing.T. Their Want calls
// stand in for an Output comment.
func TestExamples(test *testing.T) {
	t = test
	Example()
	ExampleConsumer_RunTwice()
}

func Example() {
	charge := worker.JSON(func(_ context.Context, m *worker.Message, p struct{ Amount int }) error {
		if p.Amount <= 0 {
			return worker.Permanent(errors.New("amount must be positive"))
		}
		if m.Attempt < 3 {
			return errors.New("the provider timed out")
		}
		return nil
	})

	got := workertest.Consumer{Handler: charge}.Run(t,
		workertest.Message{Body: `{"amount": 500}`},
		workertest.Message{Body: `{"amount": -1}`},
	)
	got[0].WantDone(t, 3)
	got[1].WantDead(t, worker.ReasonPermanent, "must be positive")
}

func ExampleConsumer_RunTwice() {
	balance, credited := 0, map[string]bool{}
	credit := func(_ context.Context, m *worker.Message) error {
		if !credited[m.IdempotencyKey] {
			credited[m.IdempotencyKey] = true
			balance += 100
		}
		return nil
	}

	got := workertest.Consumer{Handler: credit}.RunTwice(t, workertest.Message{ID: "credit-1"})
	got[0].WantDone(t, 2)
	if balance != 100 {
		t.Errorf("the balance is %d, so the handler is not idempotent", balance)
	}
}
