// Package chaos runs real worker processes against real servers, breaks both,
// and checks what happened against a [ledger.Ledger].
//
// The workers are this same program, started again: see [BecomeWorker]. Each
// reads a drover.yaml and notes every run in a journal. A rig supervises them,
// sends the messages and audits the journals. [Campaign] and [Soak] add faults.
package chaos
