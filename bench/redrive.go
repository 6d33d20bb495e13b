package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/transport"
)

// redrive times the move of a full dead-letter queue back to its source: by
// the drover command, start-up included, or by a plain confirmed copy loop.
func (st *stage) redrive() (result Result, err error) {
	rabbit, err := st.rabbitMQ()
	if err != nil {
		return result, err
	}
	source := st.QueueNames[0]
	dead := source + ".dlq"
	failure := transport.Failure{Reason: "exhausted", Error: "boom", Attempts: 5, Queue: source, Time: time.Now()}
	headers := amqp.Table{}
	for name, value := range failure.Headers() {
		headers[name] = value
	}
	err = errors.Join(
		rabbit.Declare(dead, amqp.Table{"x-queue-type": "quorum"}),
		rabbit.Publish(dead, st.DeadLetters, func(i int) amqp.Publishing {
			letter := st.publishing(i)
			letter.Headers = headers
			return letter
		}))
	if err != nil {
		return result, err
	}

	var took time.Duration
	if st.Contender == "drover" {
		took, result.PeakMemory, err = st.redriveByCommand(source)
	} else {
		began := time.Now()
		err = rabbit.Channel(func(ch *amqp.Channel) error { return st.copyLoop(ch, dead, source) })
		took = time.Since(began)
	}
	if err != nil {
		return result, err
	}
	result.PerSecond = float64(st.DeadLetters) / took.Seconds()
	state, err := rabbit.Inspect(source)
	if err == nil && state.Messages != st.DeadLetters {
		err = fmt.Errorf("%d of %d letters were redriven", state.Messages, st.DeadLetters)
	}
	return result, err
}

func (st *stage) redriveByCommand(queue string) (took time.Duration, peak int, err error) {
	dir, err := os.MkdirTemp("", "drover-bench")
	if err != nil {
		return 0, 0, err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-C", "..", "-o", dir, "./cmd/drover")
	build.Stderr = os.Stderr
	config := fmt.Appendf(nil, "consumers: {c: {broker: %q, queue: %s}}", st.BrokerURL, queue)
	if err := errors.Join(build.Run(), os.WriteFile(filepath.Join(dir, "drover.yaml"), config, 0o600)); err != nil {
		return 0, 0, err
	}

	cmd := exec.Command("./drover", "dlq", "redrive", "c", "--all", "--yes")
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			return time.Since(began), peak, err
		case <-time.After(50 * ms):
			peak = max(peak, peakMemory(strconv.Itoa(cmd.Process.Pid)))
		}
	}
}

// copyLoop publishes 500 copies, waits for their confirms, then acks them all.
func (st *stage) copyLoop(ch *amqp.Channel, from, to string) error {
	const batch = 500
	if err := errors.Join(ch.Confirm(false), ch.Qos(2*batch, 0, false)); err != nil {
		return err
	}
	deliveries, err := ch.Consume(from, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	var confirms []*amqp.DeferredConfirmation
	for n := 1; n <= st.DeadLetters; n++ {
		d := <-deliveries
		confirm, err := ch.PublishWithDeferredConfirmWithContext(context.Background(), "", to, true, false,
			amqp.Publishing{MessageId: d.MessageId, Body: d.Body, DeliveryMode: amqp.Persistent})
		if err != nil {
			return err
		}
		if confirms = append(confirms, confirm); n%batch != 0 && n != st.DeadLetters {
			continue
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				return errors.New("a copy was refused")
			}
		}
		if confirms = confirms[:0]; d.Ack(true) != nil {
			return amqp.ErrClosed
		}
	}
	return nil
}
