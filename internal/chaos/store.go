package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/drover/drover/internal/testserver/redisserver"
)

// store is where a setup's guard keeps its records. The zero value is no guard.
type store struct {
	url    string
	faults []fault
	// effects, if set, counts the rows that the inbox wrote for each ID.
	effects func() (map[string]int, error)
	// amnesia, if set, returns the times in which the store may have lost writes.
	amnesia func() []span
}

// guard makes a setup's store.
type guard func(r *rig, spec setup) (store, error)

func redis(r *rig, _ setup) (store, error) {
	node := &r.servers.redis
	server, err := node.Get(startRedis)
	if err != nil {
		return store{}, err
	}
	link, err := r.link(server.Addr())
	if err != nil {
		return store{}, err
	}
	return store{url: "redis://" + link.addrs()[0], faults: append(link.faults("store"),
		fault{name: "Redis: restart", on: node, inject: func(dice *rand.Rand) error {
			server.Kill()
			linger(dice)
			return server.Restart()
		}},
		fault{name: "Redis: script flush", on: node, inject: func(*rand.Rand) error { return server.Do("SCRIPT", "FLUSH").Err() }},
	)}, nil
}

func sentinel(r *rig, _ setup) (store, error) {
	nodes := &r.servers.sentinel
	set, err := nodes.Get(redisserver.StartSentinel)
	if err != nil {
		return store{}, err
	}
	return store{
		url: set.URL(),
		faults: []fault{{name: "Redis: Sentinel failover", on: nodes, slow: true, inject: func(*rand.Rand) error {
			err := set.AwaitReplica() // so nothing written before now can be lost
			from := time.Now()
			err = errors.Join(err, set.Failover())
			r.servers.amnesia = append(r.servers.amnesia, span{from, time.Now()})
			return err
		}}},
		amnesia: func() []span {
			nodes.Lock()
			defer nodes.Unlock()
			return slices.Clone(r.servers.amnesia)
		},
	}, nil
}

func redisCluster(r *rig, _ setup) (store, error) {
	nodes := &r.servers.redisCluster
	cluster, err := nodes.Get(redisserver.StartCluster)
	if err != nil {
		return store{}, err
	}
	return store{url: cluster.URL(), faults: []fault{
		{name: "Redis: Cluster resharding", on: nodes, inject: func(*rand.Rand) error { return cluster.Reshard() }},
	}}, nil
}

func inbox(r *rig, spec setup) (store, error) {
	node := &r.servers.postgres
	server, err := node.Get(startPostgres)
	if err != nil {
		return store{}, err
	}
	link, err := r.link(server.Addr())
	if err != nil {
		return store{}, err
	}
	return store{
		url: strings.Replace(server.URL(), server.Addr(), link.addrs()[0], 1) + "&pool_max_conns=4",
		faults: append(link.faults("store"),
			fault{name: "PostgreSQL: crash", on: node, slow: true, inject: func(*rand.Rand) error { return server.Restart() }}),
		effects: func() (map[string]int, error) {
			node.Lock()
			defer node.Unlock()
			return countEffects(server.URL(), spec.name)
		},
	}, nil
}

func countEffects(url, consumer string) (map[string]int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, "SELECT id FROM effects WHERE consumer = $1", consumer) // rows carries the error
	var id string
	effects := map[string]int{}
	_, err = pgx.ForEachRow(rows, []any{&id}, func() error {
		effects[id]++
		return nil
	})
	return effects, err
}
