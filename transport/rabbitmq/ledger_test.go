package rabbitmq

import (
	"maps"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// ledgerModel checks frames as the broker would read them.
type ledgerModel struct {
	t         *testing.T
	ledger    *ledger
	unsettled map[uint64]*entry
	frames    int
}

func newLedgerModel(t *testing.T, window int) *ledgerModel {
	return &ledgerModel{t: t, ledger: &ledger{batch: max(1, window/8)}, unsettled: map[uint64]*entry{}}
}

func (m *ledgerModel) deliver() *entry {
	e := &entry{}
	m.ledger.enter(e, m.ledger.lastTag+1)
	m.unsettled[e.tag] = e
	return e
}

func (m *ledgerModel) finish(e *entry, o outcome, u urgency) {
	if _, err := m.ledger.queue(e, o); err != nil {
		m.t.Fatal(err)
	}
	frames, waiting := m.ledger.plan(nil, u)
	if u == everything && waiting > 0 {
		m.t.Fatalf("%d overdue settlements still wait", waiting)
	}
	m.frames += len(frames)
	for _, f := range frames {
		if m.unsettled[f.tag] == nil {
			m.t.Fatalf("%+v names a tag that is not unsettled", f)
		}
		maps.DeleteFunc(m.unsettled, func(tag uint64, e *entry) bool {
			covered := tag == f.tag || f.multiple && tag < f.tag
			if covered && (e.outcome == held || f.requeue != (e.outcome == requeued)) {
				m.t.Fatalf("%+v covers tag %d, whose outcome is %d", f, tag, e.outcome)
			}
			return covered
		})
	}
}

func TestFramesSettleExactlyWhatFinished(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		window := 1 + random.IntN(100)
		m := newLedgerModel(t, window)
		var running []*entry
		for left := 300; left > 0 || len(running) > 0; {
			for ; left > 0 && len(running) < window; left-- {
				running = append(running, m.deliver())
			}
			i := random.IntN(len(running))
			m.finish(running[i], []outcome{acked, acked, acked, requeued}[random.IntN(4)], urgency(max(random.IntN(30)-27, 0)))
			running = append(running[:i], running[i+1:]...)
		}
		if len(m.unsettled) > 0 || m.ledger.entries.Len() > 0 {
			t.Fatalf("seed %d: %d were never settled", seed, len(m.unsettled))
		}
	}
}

func TestAcksSlightlyOutOfOrderShareFrames(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	m := newLedgerModel(t, 512)
	for range 100 {
		var running []*entry
		for range 64 {
			running = append(running, m.deliver())
		}
		for _, i := range random.Perm(64) {
			m.finish(running[i], acked, whenWorthIt)
		}
	}
	if m.frames > 640 {
		t.Fatalf("6,400 acks took %d frames", m.frames)
	}
}

func TestAnAckBehindASlowMessageGoesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newLedgerModel(t, 512)
		m.deliver()
		m.finish(m.deliver(), acked, lingered)
		time.Sleep(stragglerLinger)
		if frames, _ := m.ledger.plan(nil, lingered); m.frames != 0 || len(frames) != 1 || frames[0] != (frame{tag: 2}) {
			t.Errorf("%d frames at once, then %+v", m.frames, frames)
		}
	})
}
