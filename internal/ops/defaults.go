package ops

import (
	"cmp"
	"time"

	"github.com/drover/drover/worker"
)

// defaultAttempts is lowered to fit under a broker's own receive limit.
const defaultAttempts = 5

// Effective returns the settings with the worker's defaults for those that
// advice depends on. A test holds them to the published schema.
func (c *Consumer) Effective() worker.Consumer {
	s := c.Settings
	s.Concurrency.Max = cmp.Or(s.Concurrency.Max, 16)
	s.Timeout = cmp.Or(s.Timeout, 15*time.Minute)
	s.Retry.InitialDelay = cmp.Or(s.Retry.InitialDelay, time.Second)
	s.Retry.MaxDelay = cmp.Or(s.Retry.MaxDelay, max(5*time.Minute, s.Retry.InitialDelay))
	s.Idempotency.Retention = cmp.Or(s.Idempotency.Retention, 24*time.Hour)
	s.Scale.TargetWait = cmp.Or(s.Scale.TargetWait, 30*time.Second)
	s.Scale.MaxWorkers = cmp.Or(s.Scale.MaxWorkers, 50)
	return s
}
