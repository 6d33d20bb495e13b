package rabbitserver_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/rabbitserver"
)

func TestClusterElectsAnotherLeader(t *testing.T) {
	cluster := rabbitserver.PrivateCluster(t)

	queue, err := cluster.Nodes[0].NewQueue(rabbitserver.Quorum)
	testkit.Must(t, err)
	first, err := cluster.Leader(queue)
	testkit.Must(t, err)
	first.Down()
	var second *rabbitserver.Server
	testkit.Eventually(t, "another node leads", func() bool {
		second, err = cluster.Leader(queue)
		return err == nil && second != first
	})
	testkit.Must(t, second.Publish(queue, 10, func(int) amqp.Publishing { return amqp.Publishing{} }))
	testkit.Must(t, first.Up())
	testkit.Eventually(t, "the returned node sees the ten messages", func() bool {
		state, err := first.Inspect(queue)
		return err == nil && state.Messages == 10
	})
}
