package storetest

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/drover/drover/idempotency"
)

func emptyBatch(f *fixture) {
	f.claim(nil)
	f.renew(nil)
	f.complete(nil)
	f.release()
}

func fullMixedBatch(f *fixture) {
	var done, held, released, all batch
	var records []idempotency.Record
	var renewed, completed []bool
	for i := range idempotency.MaxBatch {
		earlier, record := f.owner(strconv.Itoa(i)), fresh
		switch i % 4 {
		case 0:
			done, record = append(done, earlier), doneBy(earlier)
		case 1:
			held, record = append(held, earlier), busy
		case 2:
			earlier.Tally.Failures = i
			released, record = append(released, earlier), claimed(earlier.Tally)
		}
		all, records = append(all, f.owner(earlier.Key)), append(records, record)
		renewed = append(renewed, record.State == idempotency.Claimed)
		completed = append(completed, record != busy)
	}
	before := slices.Concat(done, held, released)
	f.claim(before, slices.Repeat([]idempotency.Record{fresh}, len(before))...)
	f.complete(done, slices.Repeat([]bool{true}, len(done))...)
	f.release(released...)

	f.claim(all, records...)
	f.renew(all, renewed...)
	f.complete(all, completed...)
	for i, c := range all {
		if renewed[i] {
			records[i] = doneBy(c)
		}
	}
	f.claim(all, records...)
}

func keyTwiceInBatch(f *fixture) {
	first, second, other := f.owner("k"), f.owner("k"), f.owner("other")
	f.claim(batch{first, other, second}, fresh, fresh, busy)
	f.renew(batch{second, first}, false, true)
	first.Tally = tally
	f.release(second, first)
	third := f.owner("k")
	f.claim(batch{second, third}, claimed(tally), busy)
	f.complete(batch{third, second, first}, true, true, true)
	f.claim(batch{first, third}, doneBy(second), doneBy(second))

	f.renew(batch{f.owner("vanished"), f.owner("vanished")}, true, false)
	winner := f.owner("unclaimed")
	f.complete(batch{winner, f.owner("unclaimed")}, true, true)
	f.probe("unclaimed", doneBy(winner))
}

func namesAreExact(f *fixture) {
	noise := make([]byte, idempotency.MaxKeyLength) // random, so that it cannot be compressed
	rand.Read(noise)
	longest, last := string(noise), len(noise)-1
	var claims batch
	for _, name := range [][2]string{
		{"a", "bc"}, {"ab", "c"}, {"abc", ""}, {"", "abc"}, {"a:", "b"}, {"a", ":b"},
		{"a\x00", "b"}, {"a", "\x00b"}, {"", "k"}, {"", "K"}, {"", "k "}, {"", "k\x00"},
		{"", "\xff"}, {"", "\xfe"}, {"", "\u00e9"}, {"", "e\u0301"}, {"", "\r\n"},
		{"{a}", "{b}"}, {"", `'"\,%*`}, {"", `\x6b`}, {"", "NULL"}, {"", "1"}, {"", "01"},
		{longest[len(f.scope):], longest[:last] + "a"}, {longest[len(f.scope):], longest[:last] + "b"},
	} {
		c := f.owner(name[1])
		c.Scope += name[0]
		claims = append(claims, c)
	}
	f.claim(claims, slices.Repeat([]idempotency.Record{fresh}, len(claims))...)
	f.complete(claims, slices.Repeat([]bool{true}, len(claims))...)
	for _, c := range claims {
		f.claim(batch{c}, doneBy(c))
	}
}

func endedContext(f *fixture) {
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	claims := batch{f.owner("k")}
	errs := map[string]error{"Release": f.store.Release(ctx, claims)}
	_, errs["Check"] = f.store.Check(ctx)
	_, errs["Claim"] = f.store.Claim(ctx, claims)
	_, errs["Renew"] = f.store.Renew(ctx, claims)
	_, errs["Complete"] = f.store.Complete(ctx, claims)
	for method, err := range errs {
		if err == nil {
			f.Errorf("%s succeeded after its context ended", method)
		}
	}
}

// Workers fight over the same keys, each in its own order, which would
// deadlock a store that locked them as given.
func raceHasOneWinner(f *fixture) {
	const workers, rounds, keys = 6, 4, 64
	for round := range rounds {
		var wins [keys]atomic.Int32
		var group sync.WaitGroup
		for worker := range workers {
			order := mathrand.New(mathrand.NewPCG(uint64(round), uint64(worker))).Perm(keys)
			var claims batch
			for _, key := range order {
				claims = append(claims, f.owner(strconv.Itoa(round*keys+key)))
			}
			group.Go(func() {
				for i, won := range f.compete(claims) {
					if won {
						wins[order[i]].Add(1)
					}
				}
			})
		}
		group.Wait()
		for key := range wins {
			if n := wins[key].Load(); n != 1 {
				f.Fatalf("key %d was granted %d times", round*keys+key, n)
			}
		}
	}
}

// compete takes claims through every call, and reports which were granted.
func (f *fixture) compete(claims batch) (won []bool) {
	records, err := f.store.Claim(f.Context(), claims)
	if err != nil {
		f.Errorf("Claim: %v", err)
		return nil
	}
	for _, record := range records {
		won = append(won, record.State == idempotency.Claimed)
	}
	if held, err := f.store.Renew(f.Context(), claims); err != nil || !slices.Equal(held, won) {
		f.Errorf("Renew answered %v, %v; want %v", held, err, won)
	}
	done, err := f.store.Complete(f.Context(), claims)
	if err != nil {
		f.Errorf("Complete: %v", err)
	}
	for i := range done {
		if won[i] && !done[i] {
			f.Errorf("Complete refused the holder of key %s", claims[i].Key)
		}
	}
	if err := f.store.Release(f.Context(), claims); err != nil {
		f.Errorf("Release: %v", err)
	}
	return won
}
