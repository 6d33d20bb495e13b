package rabbitmq

import (
	"cmp"
	"slices"
	"time"

	"github.com/drover/drover/transport"
)

const (
	// gatherStep is the most that gather adds to a small window at a time.
	gatherStep = 128
	// gatherSilence is how long gather waits for a message that the queue had counted.
	gatherSilence = 3 * time.Second
)

// gather starts an exclusive feed, with what earlier ones handed back put in order.
//
// A quorum queue keeps those messages in a line of their own, which a lost
// channel's deliveries join at the back. So a worker that goes before it has
// taken that whole line leaves the oldest messages last. They have then been
// delivered once more than the rest, which is how they are found again.
func (q *queue) gather(f *feed, window int) error {
	state, err := f.conn.inspect(q.name)
	if err != nil {
		return err
	}
	f.inboxMu.Lock()
	f.gathering = true
	f.inboxMu.Unlock()
	defer f.sortInbox()

	for step, due := window, 0; ; step = max(window, min(due, gatherStep)) {
		if err := q.start(f, step); err != nil {
			return err
		}
		if due += step; !f.awaitHandedBack(min(due, state.Messages)) || due >= state.Messages {
			if step != window {
				f.resizes-- // the next review replaces this consumer
			}
			return nil
		}
		// Its window is full, so nothing is on its way.
		if err := f.stop(); err != nil {
			return err
		}
	}
}

// awaitHandedBack reports whether n messages arrive that a quorum queue has delivered before.
func (f *feed) awaitHandedBack(n int) bool {
	arrived, heard := 0, time.Now()
	for ; !f.IsClosed() && time.Since(heard) < gatherSilence; time.Sleep(time.Millisecond) {
		f.inboxMu.Lock()
		inbox := f.inbox
		f.inboxMu.Unlock()
		if len(inbox) > arrived {
			arrived, heard = len(inbox), time.Now()
			if handBacks(inbox[arrived-1]) == 0 {
				return false
			}
		}
		if arrived >= n {
			return true
		}
	}
	return false
}

func (f *feed) sortInbox() {
	f.inboxMu.Lock()
	defer f.inboxMu.Unlock()
	slices.SortStableFunc(f.inbox, func(a, b *transport.Delivery) int { return cmp.Compare(b.Receives, a.Receives) })
	f.gathering = false
}

// handBacks is zero on a classic queue, which keeps order by itself.
func handBacks(d *transport.Delivery) int {
	if d.Receives == 1 {
		return 0
	}
	return earlierDeliveries(&d.Receipt.(*receipt).message)
}
