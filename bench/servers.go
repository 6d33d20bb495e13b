package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/idempotency/pgstore"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/pgserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
)

// servers starts each server when it is first needed.
type servers struct {
	rabbit   testserver.Shared[*rabbitserver.Server]
	sqs      testserver.Shared[*sqsserver.Server]
	bus      testserver.Shared[*busserver.Server]
	redis    testserver.Shared[*redisserver.Server]
	postgres testserver.Shared[*pgserver.Server]
}

func (s *servers) stop() {
	s.rabbit.Stop()
	s.sqs.Stop()
	s.bus.Stop()
	s.redis.Stop()
	s.postgres.Stop()
}

func (s *servers) rabbitMQ() (*rabbitserver.Server, error) {
	return s.rabbit.Get(func() (*rabbitserver.Server, error) { return rabbitserver.Start() })
}

// stage is a trial being set up.
type stage struct {
	Trial
	*servers
	// afterwards counts what is left on the broker, and adds what the broker saw.
	afterwards []func(*Result) (left int, err error)
	cleanups   []func()
}

func (s *servers) run(t Trial) (Result, error) {
	st := &stage{Trial: t, servers: s}
	defer func() {
		for _, cleanup := range slices.Backward(st.cleanups) {
			cleanup()
		}
	}()
	prepare := map[string]func() error{
		"classic": st.onRabbitMQ, "quorum": st.onRabbitMQ, "sqs": st.onSQS, "servicebus": st.onServiceBus,
		"memory": func() error { return nil },
	}[t.Broker]
	if err := errors.Join(st.withStore(), prepare()); err != nil {
		return Result{}, err
	}

	if t.DeadLetters > 0 {
		return st.redrive()
	}
	result, err := spawn(st.Trial)
	if err != nil {
		return result, err
	}
	for _, check := range st.afterwards {
		left, err := check(&result)
		if err == nil && left > 0 && t.variant() != "poison" {
			err = fmt.Errorf("%d messages were left on the queue", left)
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

// via returns an address for addr that has the case's latency.
func (st *stage) via(addr string) (string, error) {
	if st.Latency == 0 {
		return addr, nil
	}
	proxy, err := testserver.NewProxy(addr)
	if err != nil {
		return "", err
	}
	proxy.SetLatency(st.Latency)
	st.cleanups = append(st.cleanups, proxy.Close)
	return proxy.Addr(), nil
}

func (st *stage) withStore() error {
	switch st.Guard {
	case "redis":
		redis, err := st.redis.Get(func() (*redisserver.Server, error) { return redisserver.Start(redisserver.Options{}) })
		if err != nil {
			return err
		}
		addr, err := st.via(redis.Addr())
		st.StoreURL = "redis://" + addr
		return errors.Join(err, redis.Do("FLUSHALL").Err())
	case "postgres":
		postgres, err := st.postgres.Get(pgserver.Start)
		if err != nil {
			return err
		}
		st.StoreURL = postgres.URL()
		return pgserver.Exec(st.StoreURL, "DROP SCHEMA public CASCADE; CREATE SCHEMA public;"+peerSchema+pgstore.Schema)
	}
	return nil
}

func (st *stage) onRabbitMQ() error {
	rabbit, err := st.rabbitMQ()
	if err != nil {
		return err
	}
	addr, err := st.via(rabbit.Addr())
	if err != nil {
		return err
	}
	st.BrokerURL = rabbit.URLVia(addr)

	queues := max(st.Queues, 1)
	for q := range queues {
		name, err := rabbit.NewQueue(rabbitserver.Kind(st.Broker))
		if err != nil {
			return err
		}
		st.QueueNames = append(st.QueueNames, name)
		st.cleanups = append(st.cleanups, func() { _ = rabbit.Delete(name, name+".dlq", name+".suspect") })
		st.afterwards = append(st.afterwards, func(*Result) (int, error) {
			state, err := rabbit.Inspect(name)
			return state.Messages, err
		})
		if st.Arrivals > 0 {
			go st.trickle(rabbit, name)
			continue
		}
		each := st.Messages / queues
		if err := rabbit.Publish(name, each, func(i int) amqp.Publishing { return st.publishing(q*each + i) }); err != nil {
			return err
		}
	}
	return nil
}

func (st *stage) publishing(i int) amqp.Publishing {
	m := st.message(i)
	return amqp.Publishing{MessageId: m.ID, Body: m.Body, DeliveryMode: amqp.Persistent}
}

// trickle publishes at the case's rate. If it fails, the trial runs out of time.
func (st *stage) trickle(rabbit *rabbitserver.Server, queue string) {
	_ = rabbit.Channel(func(ch *amqp.Channel) error {
		began := time.Now()
		for i := range st.Messages {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(st.Arrivals))))
			if err := ch.PublishWithContext(context.Background(), "", queue, false, false, st.publishing(i)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (st *stage) onSQS() error {
	sqs, err := st.sqs.Get(sqsserver.Start)
	if err != nil {
		return err
	}
	sqs.Setenv()
	queue, err := sqs.NewQueue(sqsserver.Spec{})
	if err != nil {
		return err
	}
	queue.SetLatency(st.Latency)
	st.BrokerURL, st.QueueNames = sqs.BrokerURL(), []string{queue.URL}
	st.cleanups = append(st.cleanups, queue.Delete)
	st.afterwards = append(st.afterwards, func(r *Result) (int, error) {
		stats := queue.Stats()
		r.Requests, r.MostHeld = float64(stats.Total())/float64(st.Messages), stats.MostHeld
		return queue.Count()
	})
	return queue.Fill(st.Messages, func(i int) transport.Message { return transport.Message{Body: st.message(i).Body} })
}

func (st *stage) onServiceBus() error {
	bus, err := st.bus.Get(busserver.Start)
	if err != nil {
		return err
	}
	name, err := bus.NewQueue(busserver.Spec{})
	if err != nil {
		return err
	}
	addr, err := st.via(bus.Addr())
	st.BrokerURL, st.QueueNames = busserver.ConnectionString(addr, busserver.Manage), []string{name}
	st.cleanups = append(st.cleanups, func() { _ = bus.Delete(name) })
	st.afterwards = append(st.afterwards, func(*Result) (int, error) {
		counts, err := bus.Counts(name)
		return counts.Left() + counts.Dead, err
	})
	return errors.Join(err, bus.Send(name, st.allMessages()...))
}

func (t Trial) allMessages() []transport.Message {
	messages := make([]transport.Message, t.Messages)
	for i := range messages {
		messages[i] = t.message(i)
	}
	return messages
}
