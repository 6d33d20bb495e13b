package chaos

import (
	"math/rand/v2"
	"strings"

	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/sqs"
)

func amazon(r *rig, spec setup) (*queue, error) {
	server, err := r.servers.sqs.Get(sqsserver.Start)
	if err != nil {
		return nil, err
	}
	link, err := r.link(server.Addr())
	if err != nil {
		return nil, err
	}
	q, err := server.NewQueue(sqsserver.Spec{Lease: spec.lease, FIFO: spec.ordered, MaxReceiveCount: spec.receiveLimit})
	if err != nil {
		return nil, err
	}
	spoil := func(name string, kind sqsserver.Kind) fault {
		return fault{name: "SQS: " + name, inject: func(dice *rand.Rand) error {
			defer q.Inject(sqsserver.Fault{Kind: kind, Rate: 0.2 + 0.8*dice.Float64(), Seed: dice.Uint64()}).Clear()
			linger(dice)
			return nil
		}}
	}
	return &queue{
		url:  strings.Replace(server.BrokerURL(), server.Addr(), link.addrs()[0], 1),
		name: q.Name, env: server.Env(), countsReceives: true, direct: sqs.New(server.Client()),
		send: func(messages []transport.Message) error { return q.Send(messages...) },
		left: q.Count,
		faults: append(link.faults("broker"),
			spoil("throttling", sqsserver.Throttle),
			spoil("5xx", sqsserver.ServerError),
			spoil("partial batch failures", sqsserver.FailEntry),
			spoil("expired handles", sqsserver.ExpireHandle),
			spoil("lost replies", sqsserver.LoseReply),
		),
	}, nil
}
