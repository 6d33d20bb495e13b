package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
)

const peerSchema = "CREATE TABLE peer_guard (id text PRIMARY KEY, done boolean NOT NULL);"

var errSeen = errors.New("a message was delivered twice")

// guarded gives the peers the least guard there is: claim, work, mark done. It
// has no fencing and no renewal. Its pool has a connection for every slot, up
// to what the server allows.
func (t Trial) guarded(ctx context.Context, handle func(string, []byte)) (func(id string, body []byte) error, error) {
	switch t.Guard {
	case "redis":
		options, err := redis.ParseURL(t.StoreURL)
		if err != nil {
			return nil, err
		}
		options.PoolSize = min(t.Slots*len(t.QueueNames), 1000)
		client := redis.NewClient(options)
		return func(id string, body []byte) error {
			if claimed, err := client.SetNX(ctx, id, "running", 15*time.Second).Result(); !claimed {
				return errors.Join(err, errSeen)
			}
			handle(id, body)
			return client.Set(ctx, id, "done", 24*time.Hour).Err()
		}, nil

	case "postgres":
		config, err := pgxpool.ParseConfig(t.StoreURL)
		if err != nil {
			return nil, err
		}
		config.MaxConns = int32(min(t.Slots, 90))
		pool, err := pgxpool.NewWithConfig(ctx, config)
		return func(id string, body []byte) error {
			if tag, err := pool.Exec(ctx, "INSERT INTO peer_guard VALUES ($1, false) ON CONFLICT DO NOTHING", id); tag.RowsAffected() == 0 {
				return errors.Join(err, errSeen)
			}
			handle(id, body)
			_, err := pool.Exec(ctx, "UPDATE peer_guard SET done = true WHERE id = $1", id)
			return err
		}, err
	}
	return func(id string, body []byte) error {
		handle(id, body)
		return nil
	}, nil
}

// prefetch is what the peers get on RabbitMQ, for each queue.
func (t Trial) prefetch() int { return max(1024, 2*t.Slots) }
