package sqsserver

import (
	"math/rand/v2"
	"slices"
	"time"
)

// Action is an SQS call. As in IAM, a batch call goes by its single form's name.
type Action string

// The actions that a consumer calls.
const (
	Receive          Action = "ReceiveMessage"
	Delete           Action = "DeleteMessage"
	ChangeVisibility Action = "ChangeMessageVisibility"
	Send             Action = "SendMessage"
	GetAttributes    Action = "GetQueueAttributes"
	GetURL           Action = "GetQueueUrl"
	Create           Action = "CreateQueue"
)

// Kind is a way for a call to go wrong.
type Kind int

const (
	// Throttle refuses the call with RequestThrottled.
	Throttle Kind = iota + 1
	// ServerError refuses the call with HTTP 500.
	ServerError
	// FailEntry fails a batch's first entry, under HTTP 200, and does the rest.
	FailEntry
	// ExpireHandle ends the lease of the call's first entry just before the call.
	ExpireHandle
	// Hang accepts the call, and neither acts nor answers.
	Hang
	// HoldRequest waits, then acts, even if the caller has gone.
	HoldRequest
	// HoldReply acts, then waits. It passes over receives that found nothing.
	HoldReply
	// LoseReply acts, then cuts the connection. It passes over receives that found nothing.
	LoseReply
	// CorruptReply spoils the checksum of the first message that a receive returns.
	CorruptReply
)

// Fault is a rule for spoiling calls that are otherwise allowed and well formed.
type Fault struct {
	Kind Kind
	// Action limits the fault to one action. Empty means all.
	Action Action
	// Times is how many calls it spoils. Zero means no limit.
	Times int
	// Rate is the chance that it spoils a call, drawn from Seed. Zero means 1.
	Rate float64
	Seed uint64
	// Delay is how long a hold lasts. Zero means until the fault is cleared.
	Delay time.Duration
}

// Injection is a fault in force.
type Injection interface {
	// Hits counts the calls spoiled so far.
	Hits() int
	// Clear ends the fault, and lets go of the calls that it holds.
	Clear()
}

type injected struct {
	Fault
	queue   *Queue
	random  *rand.Rand
	hits    int
	cleared chan struct{}
}

// Inject puts a fault in force on this queue.
func (q *Queue) Inject(f Fault) Injection {
	in := &injected{Fault: f, queue: q, random: rand.New(rand.NewPCG(f.Seed, uint64(f.Kind))), cleared: make(chan struct{})}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.faults = append(q.faults, in)
	return in
}

func (in *injected) Hits() int {
	in.queue.mu.Lock()
	defer in.queue.mu.Unlock()
	return in.hits
}

func (in *injected) Clear() {
	q := in.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.faults, in); i >= 0 {
		q.faults = slices.Delete(q.faults, i, i+1)
		close(in.cleared)
	}
}

// hold waits out the fault's delay.
func (in *injected) hold() {
	var elapsed <-chan time.Time
	if in.Delay > 0 {
		elapsed = time.After(in.Delay)
	}
	select {
	case <-elapsed:
	case <-in.cleared:
	case <-in.queue.server.stopping:
	}
}

// strike returns the fault of this kind that spoils a call, or nil.
func (q *Queue) strike(kind Kind, action Action) *injected {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, in := range q.faults {
		applies := in.Kind == kind && (in.Action == "" || in.Action == action) && (in.Times == 0 || in.hits < in.Times)
		if applies && (in.Rate == 0 || in.random.Float64() < in.Rate) {
			in.hits++
			return in
		}
	}
	return nil
}

// SetLatency adds rtt to every call on this queue.
func (q *Queue) SetLatency(rtt time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.latency = rtt
}

// Deny refuses exactly these actions on this queue, as IAM would.
func (q *Queue) Deny(actions ...Action) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.denied = actions
}

// ConsumeOnly leaves the rights to receive, delete and change visibility, and
// none on the dead-letter queue. The queue must then be opened by its URL.
func (q *Queue) ConsumeOnly() {
	q.Deny(Send, GetAttributes, GetURL, Create)
	if q.DeadLetter != nil {
		q.DeadLetter.Deny(Send, GetAttributes, GetURL, Create, Receive, Delete, ChangeVisibility)
	}
}
