package chaos

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
	_ "github.com/drover/drover/transport/rabbitmq" // amqp://
)

func classic(r *rig, spec setup) (*queue, error) { return rabbitNode(r, spec, rabbitserver.Classic) }
func quorum(r *rig, spec setup) (*queue, error)  { return rabbitNode(r, spec, rabbitserver.Quorum) }

func rabbitNode(r *rig, spec setup, kind rabbitserver.Kind) (*queue, error) {
	node := &r.servers.rabbit
	server, err := node.Get(startRabbit)
	if err != nil {
		return nil, err
	}
	q, err := rabbitQueue(r, spec, kind, node, server)
	if err != nil {
		return nil, err
	}
	q.faults = append(q.faults,
		fault{name: "RabbitMQ: restart", on: node, slow: true, inject: func(*rand.Rand) error { return server.Restart() }},
		fault{name: "RabbitMQ: memory alarm", on: node, inject: func(dice *rand.Rand) error {
			err := server.Alarm(true)
			linger(dice)
			return errors.Join(err, server.Alarm(false))
		}},
		fault{name: "RabbitMQ: deleted helper queues", on: node, alone: true, inject: func(*rand.Rand) error {
			return r.fleet.freeze(func() error { return deleteHelpers(server, q) }, r.fleet.seats...)
		}},
	)
	return q, nil
}

func threeNodes(r *rig, spec setup) (*queue, error) {
	nodes := &r.servers.rabbitCluster
	cluster, err := nodes.Get(rabbitserver.StartCluster)
	if err != nil {
		return nil, err
	}
	q, err := rabbitQueue(r, spec, rabbitserver.Quorum, nodes, cluster.Nodes...)
	if err != nil {
		return nil, err
	}
	q.faults = append(q.faults, fault{name: "RabbitMQ: loss of the leader", on: nodes, slow: true, inject: func(dice *rand.Rand) error {
		var leader *rabbitserver.Server
		if err := eventually(time.Minute, func() (err error) {
			leader, err = cluster.Leader(q.name)
			return err
		}); err != nil {
			return err
		}
		leader.Kill()
		linger(dice)
		return leader.Up()
	}})
	return q, nil
}

func rabbitQueue(r *rig, spec setup, kind rabbitserver.Kind, steady sync.Locker, nodes ...*rabbitserver.Server) (*queue, error) {
	var targets []string
	for _, node := range nodes {
		targets = append(targets, node.Addr())
	}
	link, err := r.link(targets...)
	if err != nil {
		return nil, err
	}
	server := nodes[0]
	name, err := server.NewQueue(kind)
	if err != nil {
		return nil, err
	}
	direct, err := transport.FromURL(server.URLVia(targets...))
	return &queue{
		// A silent link is noticed after one and a half heartbeats, which makes that the lease.
		url:  server.URLVia(link.addrs()...) + "?heartbeat=" + strconv.Itoa(int(spec.lease.Seconds())),
		name: name, keyed: true, direct: direct, faults: link.faults("broker"),
		send: func(messages []transport.Message) (err error) {
			for _, node := range nodes {
				if err = node.Send(name, messages...); err == nil {
					break
				}
			}
			return err
		},
		left: func() (int, error) {
			steady.Lock() // a node that is stopping or starting lists only some of its queues
			defer steady.Unlock()
			return server.Unfinished(name)
		},
	}, err
}

// deleteHelpers deletes those that are empty, so that it destroys no message
// itself. The workers are frozen meanwhile, and cannot add one.
func deleteHelpers(server *rabbitserver.Server, q *queue) error {
	time.Sleep(time.Second) // what they had sent arrives, and retries return
	return eventually(time.Minute, func() error {
		if err := q.collectDead(); err != nil {
			return err
		}
		return server.DeleteEmptyHelpers(q.name)
	})
}
