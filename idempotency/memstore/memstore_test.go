package memstore

import (
	"crypto/rand"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) idempotency.Store { return New() })
}

func TestNameIsSharedAndSurvivesClose(t *testing.T) {
	claim := func(url, owner string) idempotency.State {
		store, err := idempotency.FromURL(url)
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		records, err := store.Claim(t.Context(), []idempotency.Claim{{Key: "k", Owner: owner, TTL: time.Hour}})
		if err != nil {
			t.Fatal(err)
		}
		return records[0].State
	}
	url := "memory://" + rand.Text()
	claim(url, "a")
	if claim(url, "b") != idempotency.Busy {
		t.Error("one name gave two stores")
	}
	if claim(url+"2", "c") != idempotency.Claimed {
		t.Error("two names gave one store")
	}
}

func TestExpiredRecordsAreFreedInSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const records = 2000
		store := New()
		complete := func(key string) {
			if _, err := store.Complete(t.Context(), []idempotency.Claim{{Key: key, Owner: "a", Retention: time.Hour}}); err != nil {
				t.Fatal(err)
			}
		}
		for i := range records {
			complete(strconv.Itoa(i))
		}
		time.Sleep(time.Hour)
		complete("new")
		if n := len(store.records.byName); n >= records || n < records-100 {
			t.Errorf("one call left %d of %d records, want a small step", n, records)
		}
		for range records / 10 {
			complete("new")
		}
		if names, queued := len(store.records.byName), len(store.records.byExpiry); names != 1 || queued != 1 {
			t.Errorf("%d names and %d expiries remain, want 1 of each", names, queued)
		}
	})
}
