package main

import "time"

// Case is one kind of work. The first contender is the one that ratios are for.
type Case struct {
	Name       string
	Broker     string // classic, quorum, sqs, servicebus or memory
	Guard      string // redis, postgres or none
	Messages   int
	BodySize   int
	Slots      int
	Work       time.Duration
	Contenders []string

	// SlowTail makes one message in a hundred take this long.
	SlowTail time.Duration
	// Latency is added to each round trip to the broker and to Redis.
	Latency time.Duration
	// Queues spreads the messages over this many consumers in one process.
	Queues int
	// Keys is how many order keys the messages have. Default 1,000.
	Keys int
	// Arrivals publishes this many messages a second during the run, instead
	// of filling the queue before it.
	Arrivals int
	// Idle runs on an empty queue for this long.
	Idle time.Duration
	// Downstream caps the handlers at work at once, across all workers.
	Downstream int
	// DeadLetters redrives this many, instead of consuming.
	DeadLetters int
}

const (
	ms  = time.Millisecond
	kib = 1 << 10
)

var (
	everyone = []string{"drover", "watermill", "plain", "gocloud"}
	fastest  = []string{"drover", "watermill", "plain"}
	cloud    = []string{"drover", "gocloud", "plain"}
	features = []string{"drover", "drover+order", "drover+batch", "drover+json", "drover+route", "drover+envelope"}
)

var cases = []Case{
	{Name: "headline classic + Redis", Broker: "classic", Guard: "redis", Messages: 150_000, BodySize: 256, Slots: 64, Contenders: everyone},
	{Name: "headline quorum + Redis", Broker: "quorum", Guard: "redis", Messages: 150_000, BodySize: 256, Slots: 64, Contenders: fastest},
	{Name: "headline classic", Broker: "classic", Messages: 150_000, BodySize: 256, Slots: 64, Contenders: append(everyone[:4:4], "ceiling")},
	{Name: "headline quorum", Broker: "quorum", Messages: 150_000, BodySize: 256, Slots: 64, Contenders: append(everyone[:4:4], "ceiling")},

	{Name: "cloud SQS, 5 ms", Broker: "sqs", Messages: 50_000, BodySize: 256, Slots: 64, Work: 5 * ms, Latency: 10 * ms, Contenders: cloud},
	{Name: "cloud SQS, 20 ms", Broker: "sqs", Messages: 10_000, BodySize: 256, Slots: 64, Work: 20 * ms, Latency: 10 * ms, Contenders: cloud},
	{Name: "cloud SQS, 100 ms", Broker: "sqs", Messages: 3200, BodySize: 256, Slots: 64, Work: 100 * ms, Latency: 10 * ms, Contenders: cloud},
	{Name: "cloud SQS + Redis, 16 KiB", Broker: "sqs", Guard: "redis", Messages: 5000, BodySize: 16 * kib, Slots: 256, Work: ms, Contenders: cloud},
	{Name: "cloud SQS, 250 KiB", Broker: "sqs", Messages: 1500, BodySize: 250 * kib, Slots: 16, Contenders: cloud},
	{Name: "cloud Service Bus, no work", Broker: "servicebus", Messages: 60_000, BodySize: 256, Slots: 64, Contenders: []string{"drover", "plain"}},
	{Name: "cloud Service Bus, 5 ms", Broker: "servicebus", Messages: 30_000, BodySize: 256, Slots: 64, Work: 5 * ms, Latency: 10 * ms, Contenders: []string{"drover", "plain"}},
	{Name: "cloud Service Bus, 20 ms", Broker: "servicebus", Messages: 6400, BodySize: 256, Slots: 64, Work: 20 * ms, Latency: 10 * ms, Contenders: cloud},
	{Name: "cloud Service Bus, 100 ms", Broker: "servicebus", Messages: 3200, BodySize: 256, Slots: 64, Work: 100 * ms, Latency: 10 * ms, Contenders: cloud},
	{Name: "cloud Service Bus, 250 KiB", Broker: "servicebus", Messages: 4000, BodySize: 250 * kib, Slots: 16, Contenders: cloud},

	{Name: "wide 16 KiB + Redis", Broker: "classic", Guard: "redis", Messages: 20_000, BodySize: 16 * kib, Slots: 16, Contenders: fastest},
	{Name: "wide 256 KiB", Broker: "classic", Messages: 4000, BodySize: 256 * kib, Slots: 16, Contenders: fastest},
	{Name: "wide 1 slot", Broker: "quorum", Messages: 50_000, BodySize: 256, Slots: 1, Contenders: fastest},
	{Name: "wide 1 slot, 1 ms, 256 KiB, 2 ms away", Broker: "classic", Messages: 3000, BodySize: 256 * kib, Slots: 1, Work: ms, Latency: 2 * ms, Contenders: fastest},
	{Name: "wide 1 slot, 1 ms, Redis 2 ms away", Broker: "classic", Guard: "redis", Messages: 1500, BodySize: 256, Slots: 1, Work: ms, Latency: 2 * ms, Contenders: fastest},
	{Name: "wide 16 slots, 1 ms, Redis 2 ms away", Broker: "quorum", Guard: "redis", Messages: 20_000, BodySize: 256, Slots: 16, Work: ms, Latency: 2 * ms, Contenders: fastest},
	{Name: "wide 256 slots, 100 ms + Redis", Broker: "quorum", Guard: "redis", Messages: 10_240, BodySize: 256, Slots: 256, Work: 100 * ms, Contenders: fastest},
	{Name: "wide 4,096 slots, 100 ms", Broker: "classic", Messages: 245_760, BodySize: 256, Slots: 4096, Work: 100 * ms, Contenders: []string{"drover", "plain"}},
	{Name: "wide slow tail", Broker: "quorum", Messages: 50_000, BodySize: 256, Slots: 64, Work: ms, SlowTail: 200 * ms, Contenders: fastest},
	{Name: "wide slow tail, longer", Broker: "quorum", Messages: 200_000, BodySize: 256, Slots: 64, Work: ms, SlowTail: 200 * ms, Contenders: fastest},
	{Name: "wide PostgreSQL", Broker: "classic", Guard: "postgres", Messages: 20_000, BodySize: 256, Slots: 16, Contenders: fastest},
	{Name: "wide PostgreSQL, 1 ms, 16 KiB, 2 ms away", Broker: "quorum", Guard: "postgres", Messages: 20_000, BodySize: 16 * kib, Slots: 256, Work: ms, Latency: 2 * ms, Contenders: append(fastest[:3:3], "drover+order", "drover+batch")},
	{Name: "wide 50 consumers, 100 ms, Redis 2 ms away", Broker: "quorum", Guard: "redis", Messages: 40_000, BodySize: 256, Slots: 16, Work: 100 * ms, Latency: 2 * ms, Queues: 50, Contenders: []string{"drover", "plain"}},
	{Name: "wide 50 consumers + Redis", Broker: "classic", Guard: "redis", Messages: 100_000, BodySize: 256, Slots: 16, Queues: 50, Contenders: fastest},
	{Name: "wide memory", Broker: "memory", Messages: 200_000, BodySize: 256, Slots: 16, Contenders: []string{"drover", "watermill"}},

	{Name: "feature 256 B", Broker: "quorum", Messages: 100_000, BodySize: 256, Slots: 64, Contenders: features},
	{Name: "feature 256 KiB", Broker: "classic", Messages: 1500, BodySize: 256 * kib, Slots: 64, Contenders: features},
	{Name: "feature 10,000 keys", Broker: "quorum", Messages: 100_000, BodySize: 256, Slots: 64, Keys: 10_000, Contenders: features[:2]},
	{Name: "feature costs, with Redis", Broker: "classic", Guard: "redis", Messages: 150_000, BodySize: 256, Slots: 64, Contenders: []string{"drover", "drover+telemetry", "drover+limits"}},
	{Name: "feature 5% poison", Broker: "classic", Messages: 2000, BodySize: 256, Slots: 16, Work: 10 * ms, Contenders: []string{"drover", "drover+poison"}},
	{Name: "feature scaling model", Broker: "classic", Messages: 3000, BodySize: 256, Slots: 8, Work: 20 * ms, Downstream: 24, Contenders: []string{"drover", "drover+2workers", "drover+4workers", "drover+8workers"}},

	{Name: "steady 1,000/s", Broker: "classic", Messages: 8000, BodySize: 256, Slots: 16, Arrivals: 1000, Contenders: []string{"drover", "plain"}},
	{Name: "steady 1,000/s + Redis", Broker: "classic", Guard: "redis", Messages: 8000, BodySize: 256, Slots: 16, Arrivals: 1000, Contenders: []string{"drover", "plain"}},
	{Name: "steady idle", Broker: "classic", Guard: "redis", Slots: 16, Idle: 10 * time.Second, Contenders: everyone[:1]},
	{Name: "steady idle, 50 consumers", Broker: "classic", Guard: "redis", Slots: 16, Queues: 50, Idle: 10 * time.Second, Contenders: everyone[:1]},

	{Name: "ops redrive of 10,000", Broker: "quorum", DeadLetters: 10_000, BodySize: 256, Contenders: []string{"drover", "plain"}},
	{Name: "ops redrive of 100,000", Broker: "quorum", DeadLetters: 100_000, BodySize: 256, Contenders: []string{"drover", "plain"}},

	{Name: "backlog 100,000", Broker: "classic", Messages: 100_000, BodySize: 256, Slots: 64, Contenders: everyone[:1]},
	{Name: "backlog 1,000,000", Broker: "classic", Messages: 1_000_000, BodySize: 256, Slots: 64, Contenders: everyone[:1]},
	{Name: "backlog 200 of 1 MiB", Broker: "classic", Messages: 200, BodySize: 1024 * kib, Slots: 16, Work: 10 * ms, Contenders: everyone[:1]},
	{Name: "backlog 2,000 of 1 MiB", Broker: "classic", Messages: 2000, BodySize: 1024 * kib, Slots: 16, Work: 10 * ms, Contenders: everyone[:1]},
}
