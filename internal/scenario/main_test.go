package scenario

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	_ "github.com/drover/drover/idempotency/redisstore"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	_ "github.com/drover/drover/transport/rabbitmq"
	_ "github.com/drover/drover/transport/servicebus"
	_ "github.com/drover/drover/transport/sqs"
)

// patience bounds a wait for something that must happen.
const patience = 90 * time.Second

func TestMain(m *testing.M) {
	// These tests mostly wait, so far more fit at once than there are cores.
	_ = flag.Set("test.parallel", "40")
	code := m.Run()
	rabbitserver.StopShared()
	sqsserver.StopShared()
	busserver.StopShared()
	redisserver.StopShared()
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
