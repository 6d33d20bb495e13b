package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/wait"
)

var (
	//go:embed record.lua
	recordLua string
	//go:embed claim.lua
	claimLua string
	//go:embed renew.lua
	renewLua string
	//go:embed complete.lua
	completeLua string
	//go:embed release.lua
	releaseLua string

	claimScript    = newScript(claimLua, heldExpiry, appendFresh)
	renewScript    = newScript(renewLua, heldExpiry, appendHeld)
	completeScript = newScript(completeLua, endedExpiry, appendFresh, appendDone)
	releaseScript  = newScript(releaseLua, endedExpiry, appendHeld)
)

// column appends one of the arguments that a script takes for each claim.
type column func([]byte, *idempotency.Claim) []byte

// script is a Lua script and the arguments it takes.
type script struct {
	source, hash string
	columns      []column
	expiry       func(*idempotency.Claim) int64
}

func newScript(body string, expiry func(*idempotency.Claim) int64, values ...column) *script {
	source := recordLua + body
	return &script{source, redis.NewScript(source).Hash(), append([]column{appendKey}, values...), expiry}
}

// scriptCall is one run of a script, for the claims from first on.
type scriptCall struct {
	first int
	args  []any
	cmd   *redis.Cmd
}

// calls cuts a batch into runs of distinct keys with one expiry. That is
// nearly always a single run, unless keys must go one by one.
func (sc *script) calls(claims []idempotency.Claim, oneByOne bool) []scriptCall {
	texts := sc.encode(claims)
	seen := make(map[string]int, len(claims)) // each key's latest position, plus one
	var calls []scriptCall
	for first, end := 0, 0; first < len(claims); first = end {
		expiry := sc.expiry(&claims[first])
		for end == first || end < len(claims) && !oneByOne && sc.expiry(&claims[end]) == expiry && seen[texts[end]] <= first {
			seen[texts[end]] = end + 1
			end++
		}
		args := append(make([]any, 0, 4+(end-first)*len(sc.columns)), "evalsha", sc.hash, end-first)
		for row := 0; row < len(texts); row += len(claims) {
			for i := first; i < end; i++ {
				args = append(args, &texts[row+i]) // unlike a string, a pointer needs no allocation
			}
		}
		args[3] = texts[first] // a Cluster client routes by it
		calls = append(calls, scriptCall{first: first, args: append(args, expiry)})
	}
	return calls
}

// encode returns every claim's first column, then every claim's second, and so
// on, all cut from one string.
func (sc *script) encode(claims []idempotency.Claim) []string {
	size := 0
	for i := range claims {
		size += len(claims[i].Scope) + len(claims[i].Key) + len(claims[i].Owner) + 48
	}
	buffer := make([]byte, 0, size)
	ends := make([]int, 0, len(sc.columns)*len(claims))
	for _, column := range sc.columns {
		for i := range claims {
			buffer = column(buffer, &claims[i])
			ends = append(ends, len(buffer))
		}
	}
	texts, all, start := make([]string, len(ends)), string(buffer), 0
	for i, end := range ends {
		texts[i], start = all[start:end], end
	}
	return texts
}

// run applies a script to a batch, and passes on each of its replies.
func (s *Store) run(ctx context.Context, sc *script, claims []idempotency.Claim, reply func(i int, text string)) error {
	if len(claims) == 0 {
		return nil
	}
	sharded := s.sharded.Load()
	calls := sc.calls(claims, sharded)
	// go-redis does not notice a cancellation while it reads, nor by default a deadline.
	err := wait.Do(ctx, func() error { return s.send(ctx, sc, calls) })
	if !sharded && redis.HasErrorPrefix(err, "CROSSSLOT") {
		s.sharded.Store(true) // a cluster behind a single address
		return s.run(ctx, sc, claims, reply)
	}
	if err != nil {
		return explain(err)
	}
	for _, call := range calls {
		replies, err := call.cmd.Slice()
		if err != nil {
			return fmt.Errorf("redis: %w", err)
		}
		for pair := range slices.Chunk(replies, 2) {
			reply(call.first+int(pair[0].(int64))-1, pair[1].(string))
		}
	}
	return nil
}

// send makes the calls in one round trip. Those that reach a server without
// the script, after a restart, a failover or a flush, go again with its source.
func (s *Store) send(ctx context.Context, sc *script, calls []scriptCall) error {
	for again := false; ; again = true {
		pipeline := s.client.Pipeline()
		for i := range calls {
			call := &calls[i]
			if again {
				if call.cmd.Err() == nil {
					continue
				}
				call.args[0], call.args[1] = "eval", sc.source
			}
			call.cmd = pipeline.Do(ctx, call.args...)
		}
		if _, err := pipeline.Exec(ctx); again || !redis.HasErrorPrefix(err, "NOSCRIPT") {
			return err
		}
	}
}
