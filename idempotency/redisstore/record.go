package redisstore

import (
	"strconv"
	"strings"
	"time"

	"github.com/drover/drover/idempotency"
)

// This file and record.lua hold stored format version 1: see docs/redis.md.

type name struct{ scope, key string }

func nameOf(c *idempotency.Claim) name { return name{c.Scope, c.Key} }

// appendKey puts the scope's length first, so that no two names share a key.
func appendKey(b []byte, c *idempotency.Claim) []byte {
	b = strconv.AppendInt(append(b, "drover:"...), int64(len(c.Scope)), 10)
	b = append(append(b, ':'), c.Scope...)
	return append(append(b, ':'), c.Key...)
}

// appendHeld writes a claim. It is live while its key has more than "spare"
// milliseconds left, so Redis's clock decides and no script has to read it.
func appendHeld(b []byte, c *idempotency.Claim) []byte {
	return appendClaim(b, c, c.Tally)
}

// appendFresh writes the claim of a key that has no history.
func appendFresh(b []byte, c *idempotency.Claim) []byte {
	return appendClaim(b, c, idempotency.Tally{})
}

func appendClaim(b []byte, c *idempotency.Claim, tally idempotency.Tally) []byte {
	b = append(append(b, "c:"...), c.Owner...)
	spare := heldExpiry(c) - milliseconds(c.TTL)
	for _, n := range [...]int64{spare, int64(tally.Failures), int64(tally.Lapses), int64(tally.Strikes)} {
		b = strconv.AppendInt(append(b, ':'), max(n, 0), 10)
	}
	return b
}

func appendDone(b []byte, c *idempotency.Claim) []byte {
	return strconv.AppendUint(append(b, "d:"...), c.Fingerprint, 16)
}

func heldExpiry(c *idempotency.Claim) int64 { return milliseconds(max(c.TTL, c.Retention)) }

func endedExpiry(c *idempotency.Claim) int64 { return milliseconds(c.Retention) }

// milliseconds rounds up, and to at least the 1 that Redis accepts.
func milliseconds(d time.Duration) int64 { return (max(d, 1) - 1).Milliseconds() + 1 }

// parseRecord reads claim.lua's reply about one key: a done record, the tally
// of a claim that it granted, or "busy". The script has checked the digits.
func parseRecord(reply string) idempotency.Record {
	if hex, ok := strings.CutPrefix(reply, "d:"); ok {
		fingerprint, _ := strconv.ParseUint(hex, 16, 64)
		return idempotency.Record{State: idempotency.Done, Fingerprint: fingerprint}
	}
	counts := strings.Split(reply, ":")
	if len(counts) != 3 {
		return idempotency.Record{State: idempotency.Busy}
	}
	record := idempotency.Record{State: idempotency.Claimed}
	record.Tally.Failures, _ = strconv.Atoi(counts[0])
	record.Tally.Lapses, _ = strconv.Atoi(counts[1])
	record.Tally.Strikes, _ = strconv.Atoi(counts[2])
	return record
}
