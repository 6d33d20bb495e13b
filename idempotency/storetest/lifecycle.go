package storetest

import "github.com/drover/drover/idempotency"

func checkSucceeds(f *fixture) {
	if _, err := f.store.Check(f.Context()); err != nil {
		f.Fatal(err)
	}
}

func claimThenComplete(f *fixture) {
	for key, fingerprint := range map[string]uint64{"zero": 0, "small": 1, "largest": 1<<64 - 1} {
		c := f.owner(key)
		c.Fingerprint = fingerprint
		f.claim(batch{c}, fresh)
		f.probe(key, busy)
		f.complete(batch{c}, true)
		f.probe(key, doneBy(c))
		f.claim(batch{c}, doneBy(c))
	}
}

func claimIgnoresGivenTally(f *fixture) {
	c := f.owner("k")
	c.Tally = tally
	f.claim(batch{c}, fresh)
}

func releaseFreesAndSavesTally(f *fixture) {
	var saved idempotency.Tally
	for _, next := range []idempotency.Tally{{}, tally, {Failures: 1 << 30}, {}} {
		c := f.owner("k")
		f.claim(batch{c}, claimed(saved))
		c.Tally, saved = next, next
		f.release(c)
	}
	f.probe("k", fresh)
}

func lapsesAreCounted(f *fixture) {
	f.lapsed("k")
	second := f.owner("k")
	second.TTL = brief
	f.claim(batch{second}, claimed(idempotency.Tally{Lapses: 1}))
	second.Tally = tally
	f.renew(batch{second}, true)
	outlastBrief()
	want := tally
	want.Lapses++
	f.probe("k", claimed(want))
}

func renewRestartsTTL(f *fixture) {
	c := f.owner("k")
	c.TTL = brief
	f.claim(batch{c}, fresh)
	c.TTL = long
	f.renew(batch{c}, true)
	outlastBrief()
	f.probe("k", busy)
}

// Until someone takes it over, an expired claim can be used as if it were live.
func expiredClaimIsStillOwn(f *fixture) {
	reclaimed, renewed := f.lapsed("reclaimed"), f.lapsed("renewed")
	completed, released := f.lapsed("completed"), f.lapsed("released")
	reclaimed.TTL, renewed.TTL, released.Tally = long, long, tally
	f.claim(batch{reclaimed}, fresh)
	f.renew(batch{renewed}, true)
	f.complete(batch{completed}, true)
	f.release(released)
	f.probe("reclaimed", busy)
	f.probe("renewed", busy)
	f.probe("completed", doneBy(completed))
	f.probe("released", claimed(tally))
}

func takeoverFencesOldOwner(f *fixture) {
	old, holder := f.lapsed("k"), f.owner("k")
	once := claimed(idempotency.Tally{Lapses: 1})
	f.claim(batch{holder}, once)
	f.release(old)
	old.Tally = tally
	f.release(old)
	f.renew(batch{old}, false)
	f.complete(batch{old}, false)
	f.claim(batch{old}, busy)
	f.claim(batch{holder}, once)
	f.complete(batch{holder}, true)
	f.probe("k", doneBy(holder))
}

func expiredTakeoverStillFences(f *fixture) {
	old, holder := f.lapsed("k"), f.owner("k")
	holder.TTL = brief
	f.claim(batch{holder}, claimed(idempotency.Tally{Lapses: 1}))
	outlastBrief()
	f.renew(batch{old}, false)
	f.complete(batch{old}, false)
	f.probe("k", claimed(idempotency.Tally{Lapses: 2}))
}

// The old owner cannot hold the key again, but its finished work still counts.
func releasedTakeover(f *fixture) {
	old, holder := f.lapsed("k"), f.owner("k")
	f.claim(batch{holder}, claimed(idempotency.Tally{Lapses: 1}))
	holder.Tally = tally
	f.release(holder)
	f.release(old)
	f.renew(batch{old}, false)
	f.complete(batch{old}, true)
	f.probe("k", doneBy(old))
}

func doneIsFinal(f *fixture) {
	c, other := f.owner("k"), f.owner("k")
	f.claim(batch{c}, fresh)
	f.complete(batch{c}, true)
	want := doneBy(c)
	c.Fingerprint++
	for _, late := range []idempotency.Claim{c, other} {
		late.TTL, late.Retention = brief, brief
		f.renew(batch{late}, false)
		f.complete(batch{late}, true)
		f.release(late)
		f.claim(batch{late}, want)
	}
	outlastBrief()
	f.probe("k", want)
}

func vanishedRecord(f *fixture) {
	renewed, completed, released := f.owner("renewed"), f.owner("completed"), f.owner("released")
	renewed.Tally, released.Tally = tally, tally
	f.renew(batch{renewed}, true)
	f.complete(batch{completed}, true)
	f.release(released)
	f.probe("renewed", busy)
	f.claim(batch{renewed}, claimed(tally))
	f.probe("completed", doneBy(completed))
	f.probe("released", fresh)
}

func retentionEnds(f *fixture) {
	for _, prefix := range []string{"claim ", "renew ", "complete "} {
		held, done, released := f.owner(prefix+"held"), f.owner(prefix+"done"), f.owner(prefix+"released")
		f.claim(batch{held, done, released}, fresh, fresh, fresh)
		held.TTL, held.Retention, held.Tally = brief, brief, tally
		done.Retention = brief
		released.Retention, released.Tally = brief, tally
		f.renew(batch{held}, true)
		f.complete(batch{done}, true)
		f.release(released)
	}
	outlastBrief()
	for _, key := range []string{"held", "done", "released"} {
		f.probe("claim "+key, fresh)
		f.probe("claim "+key, busy)
		f.renew(batch{f.owner("renew " + key)}, true)
		f.probe("renew "+key, busy)
		c := f.owner("complete " + key)
		f.complete(batch{c}, true)
		f.probe(c.Key, doneBy(c))
	}
}

// Claims in one batch need not agree on how long they last.
func retentionRunsFromLastWrite(f *fixture) {
	kept, dropped := f.owner("kept"), f.owner("dropped")
	kept.TTL, kept.Retention = brief, brief
	f.claim(batch{kept, dropped}, fresh, fresh)
	kept.Retention, dropped.Retention = long, brief
	f.complete(batch{kept, dropped}, true, true)
	outlastBrief()
	f.probe("kept", doneBy(kept))
	f.probe("dropped", fresh)
}

func claimOutlivesShortRetention(f *fixture) {
	taken, renewed := f.owner("taken"), f.owner("renewed")
	taken.Retention, renewed.Retention = brief, brief
	f.claim(batch{taken, renewed}, fresh, fresh)
	f.renew(batch{renewed}, true)
	outlastBrief()
	f.probe("taken", busy)
	f.probe("renewed", busy)
}
