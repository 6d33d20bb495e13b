package chaos

import (
	"errors"
	"math/rand/v2"

	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
	_ "github.com/drover/drover/transport/servicebus" // connection strings
)

func azure(r *rig, spec setup) (*queue, error) {
	server, err := r.servers.bus.Get(busserver.Start)
	if err != nil {
		return nil, err
	}
	link, err := r.link(server.Addr())
	if err != nil {
		return nil, err
	}
	name, err := server.NewQueue(busserver.Spec{Lock: spec.lease, Sessions: spec.ordered, MaxDeliveries: spec.receiveLimit})
	if err != nil {
		return nil, err
	}
	direct, err := transport.FromURL(server.URL())
	return &queue{
		url: busserver.ConnectionString(link.addrs()[0], busserver.Manage), name: name, direct: direct,
		send: func(messages []transport.Message) error { return server.Send(name, messages...) },
		left: func() (int, error) {
			counts, err := server.Counts(name)
			return counts.Left(), err
		},
		faults: append(link.faults("broker"),
			fault{name: "Service Bus: throttling", inject: func(dice *rand.Rand) error {
				err := server.Throttle(name, 1+dice.IntN(500))
				linger(dice)
				return errors.Join(err, server.Throttle(name, 0))
			}},
			fault{name: "Service Bus: lost locks", inject: func(*rand.Rand) error { return server.RevokeLocks(name) }},
			fault{name: "Service Bus: lost links", inject: func(*rand.Rand) error { return server.DropLinks(name) }},
		),
	}, err
}
