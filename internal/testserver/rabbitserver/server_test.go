package rabbitserver_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testserver/rabbitserver"
)

func TestClusterElectsAnotherLeader(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster := rabbitserver.PrivateCluster(t)

	queue, err := cluster.Nodes[0].NewQueue(rabbitserver.Quorum)
	must(err)
	first, err := cluster.Leader(queue)
	must(err)
	first.Down()
	second, err := cluster.Leader(queue)
	must(err)
	if second == first {
		t.Fatal("the node that is down still leads")
	}
	must(second.Publish(queue, 10, func(int) amqp.Publishing { return amqp.Publishing{} }))
	must(first.Up())
	if state, err := first.Inspect(queue); err != nil || state.Messages != 10 {
		t.Fatalf("the returned node sees %d messages, want 10: %v", state.Messages, err)
	}
}
