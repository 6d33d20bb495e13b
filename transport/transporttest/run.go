package transporttest

import (
	"sync"
	"testing"
)

// atOnce is how many checks run together. They mostly wait, so they are not
// left to t.Parallel, which allows only one for each processor.
const atOnce = 8

var checks = []struct {
	name string
	run  func(*rig)
}{
	{"Retry", checkRetry},
	{"Extend", checkExtend},
	{"Expiry", checkExpiry},
	{"Ack", checkAck},
	{"AckUnderEndedContext", checkAckUnderEndedContext},
	{"DeadLetter", checkDeadLetter},
	{"Redrive", checkRedrive},
	{"Purge", checkPurge},
	{"SweepInterrupted", checkSweepInterrupted},
	{"SweepEnds", checkSweepEnds},
	{"Release", checkRelease},
	{"Close", checkClose},
	{"Groups", checkGroups},
	{"Exclusive", checkExclusive},
	{"Prefetch", checkPrefetch},
	{"PrefetchZero", checkPrefetchZero},
	{"Isolate", checkIsolate},
	{"Depth", checkDepth},
	{"Competing", checkCompeting},
	{"Delivery", checkDelivery},
	{"Limit", checkLimit},
	{"FirstReceive", checkFirstReceive},
	{"OpenTakesNothing", checkOpenTakesNothing},
	{"Create", checkCreate},
	{"MissingQueue", checkMissingQueue},
	{"Info", checkInfo},
}

// Run checks an adapter against the contract, in one subtest a topic, each on a
// queue of its own. It skips what the queue's Info and type say it cannot do.
// Several checks wait for a lease to end, so keep Target.Lease near two seconds.
func Run(t *testing.T, target Target) {
	t.Helper()
	var running sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for _, check := range checks {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(check.name, func(t *testing.T) { check.run(newRig(t, target)) })
		})
	}
	running.Wait()
}
