package storetest_test

import (
	"testing"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/memstore"
	"github.com/drover/drover/idempotency/storetest"
)

func ExampleRun() {
	// In your store's tests, as func TestContract(t *testing.T):
	_ = func(t *testing.T) {
		storetest.Run(t, func(*testing.T) idempotency.Store { return memstore.New() })
	}
}
