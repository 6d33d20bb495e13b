// Package transporttest checks an adapter against the transport contract.
package transporttest

import (
	"testing"
	"time"

	"github.com/drover/drover/transport"
)

// Target is one kind of queue on a running broker.
type Target struct {
	// NewQueue makes an empty queue that has somewhere to dead-letter, and
	// removes it when the test ends. Where leases expire, they last Lease. A
	// missing queue is named by adding "-missing" to the name. It is called
	// from several goroutines at once.
	NewQueue func(t *testing.T) (transport.Broker, transport.Options)
	// Lease is how long a lease lasts, or zero if it lasts as long as its link.
	Lease time.Duration
	// Send fills a queue that is no [transport.Sender] or refuses to send,
	// such as a subscription. It is optional.
	Send func(t *testing.T, queue string, messages ...transport.Message)
	// Exclusive says that Options.Exclusive is honoured rather than refused.
	Exclusive bool
	// Binary says that a body may hold any bytes, not only text.
	Binary bool
	// OpensMissing says that opening a missing queue is no error.
	OpensMissing bool
	// Creates says that Options.Create may be tried on a missing queue. Removing
	// that queue is then up to NewQueue.
	Creates bool
	// Fenced says that the broker always refuses a receipt whose message it has
	// delivered again. SQS, for one, does not.
	Fenced bool
}
