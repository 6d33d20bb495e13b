package rabbitserver_test

import (
	"os"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
)

func TestClusterElectsAnotherLeader(t *testing.T) {
	if os.Getenv("TEST_RABBITMQ_CLUSTER") == "" {
		t.Skip("three nodes are slow to start; set TEST_RABBITMQ_CLUSTER=1")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster, err := rabbitserver.StartCluster()
	testserver.Require(t, "RabbitMQ", err)
	defer cluster.Stop()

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
