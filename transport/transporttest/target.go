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
	// missing queue is named by adding "-missing" to the name.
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
}
