// Package worker runs handler funcs as competing consumers.
//
// Build a [Worker] with [Load] or [New], give each consumer a handler with
// [Worker.Handle], and call [Worker.Run]. Drover brings concurrency, ack after
// success, lease renewal, retry then dead-letter, and an idempotency guard.
//
// Import the adapter and the store that the config names, as with database/sql:
//
//	import (
//		_ "github.com/drover/drover/idempotency/redisstore"
//		_ "github.com/drover/drover/transport/rabbitmq"
//	)
package worker
