package redisstore_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency/redisstore"
)

func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()

	store := redisstore.New(client)
	warnings, err := store.Check(context.Background())
	log.Println(warnings, err)
}
