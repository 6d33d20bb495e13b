package chaos

import (
	"sync"

	"github.com/drover/drover/idempotency/pgstore"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/pgserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
)

// servers are shared by rigs, and each starts on first use.
type servers struct {
	rabbit        shared[*rabbitserver.Server]
	rabbitCluster shared[*rabbitserver.Cluster]
	sqs           shared[*sqsserver.Server]
	bus           shared[*busserver.Server]
	redis         shared[*redisserver.Server]
	sentinel      shared[*redisserver.Sentinel]
	redisCluster  shared[*redisserver.Cluster]
	postgres      shared[*pgserver.Server]

	// amnesia holds the times in which the Sentinel's master may have lost writes.
	// The sentinel's lock guards it.
	amnesia []span
}

func (s *servers) stop() {
	for _, server := range []interface{ Stop() }{
		&s.rabbit, &s.rabbitCluster, &s.sqs, &s.bus, &s.redis, &s.sentinel, &s.redisCluster, &s.postgres,
	} {
		server.Stop()
	}
}

// shared is one server. Holding its lock keeps other faults off it.
type shared[T interface{ Stop() }] struct {
	sync.Mutex
	testserver.Shared[T]
}

func startRabbit() (*rabbitserver.Server, error) { return rabbitserver.Start() }

// startRedis runs a Redis that loses nothing when it is killed. With no fsync
// to wait for, it writes each change to its file before it answers.
func startRedis() (*redisserver.Server, error) {
	return redisserver.Start(redisserver.Options{Persist: true, Config: []string{"appendfsync no"}})
}

func startPostgres() (*pgserver.Server, error) {
	server, err := pgserver.Start()
	if err != nil {
		return nil, err
	}
	// With no unique key, an effect that happens twice shows.
	if err := pgserver.Exec(server.URL(), pgstore.Schema+"; CREATE TABLE effects (consumer text, id text)"); err != nil {
		server.Stop()
		return nil, err
	}
	return server, nil
}
