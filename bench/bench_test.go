package main

import (
	"os"
	"slices"
	"testing"

	"github.com/drover/drover/internal/testserver"
)

func TestMain(m *testing.M) {
	if os.Getenv(trialVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// A trial fails unless it handles every message once and leaves the queue empty.
func TestEveryContenderEmptiesItsQueue(t *testing.T) {
	_, err := testserver.Path()
	testserver.Require(t, "the brokers", err)
	var servers servers
	defer servers.stop()
	for _, c := range []Case{
		{Broker: "classic", Guard: "redis", Contenders: slices.Concat(everyone, features[1:], []string{"ceiling"})},
		{Broker: "sqs", Contenders: cloud[1:]},
		{Broker: "servicebus", Contenders: cloud},
	} {
		c.Messages, c.BodySize, c.Slots = 100, 256, 4
		for _, contender := range c.Contenders {
			if result, err := servers.run(Trial{Case: c, Contender: contender}); err != nil || result.PerSecond <= 0 {
				t.Errorf("%s on %s: %+v, %v", contender, c.Broker, result, err)
			}
		}
	}
}
