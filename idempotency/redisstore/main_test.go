package redisstore_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/drover/drover/internal/testserver/redisserver"
)

// suite stops the shared server before goleak looks.
type suite struct{ *testing.M }

func (s suite) Run() int {
	defer redisserver.StopShared()
	return s.M.Run()
}

func TestMain(m *testing.M) {
	// After a failed dial go-redis keeps probing, and sees Close only between sleeps.
	goleak.VerifyTestMain(suite{m}, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}
