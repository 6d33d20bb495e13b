package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/fleet"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/worker"
)

// Level is how much a finding matters.
type Level string

// A worker runs in spite of a Warning, and not in spite of an Error.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Error   Level = "error"
)

// Finding is one result of a check. The text of a problem ends with its remedy.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// Report is what a check found for one consumer.
type Report struct {
	Consumer string    `json:"consumer"`
	Findings []Finding `json:"findings"`
}

func (r *Report) add(level Level, subject, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{level, subject, Line(fmt.Sprintf(format, args...))})
}

// inCode stands in for a broker or store that the worker's program may build.
// Validating a config calls none of its methods.
type inCode struct{ brokerOrStore }

type brokerOrStore interface {
	transport.Broker
	idempotency.Store
	fleet.Store
}

// Validate finds what worker.New would, but lets a broker or store go without
// a URL, which [Consumer.Check] reports instead.
func Validate(config worker.Config) error {
	var options []worker.Option
	for name, c := range config.Consumers {
		if c.Broker == "" {
			options = append(options, worker.WithBroker(name, inCode{}))
		}
		if c.Idempotency.Store == "" {
			options = append(options, worker.WithStore(name, inCode{}))
		}
		if c.Fleet.Store == "" {
			options = append(options, worker.WithFleetStore(name, inCode{}))
		}
	}
	_, err := worker.New(config, options...)
	return err
}

// Check reaches c's broker and stores, and looks for unsafe settings.
func (c *Consumer) Check(ctx context.Context) Report {
	r := Report{Consumer: c.Name}
	info := c.checkBroker(ctx, &r)

	const unchecked = "its settings have no store URL, so the worker starts only if it builds the store in code; to check that store, set %s"
	switch s := c.Settings.Idempotency; {
	case s.Store != "":
		for _, warning := range checkStore(ctx, &r, "guard", s.Store) {
			r.add(Warning, "guard", "%s", warning)
		}
	case s != worker.Idempotency{}:
		r.add(Warning, "guard", unchecked, c.variable("IDEMPOTENCY_STORE"))
	default:
		r.add(Warning, "guard", "it is off, so a message that is delivered twice runs twice; "+
			"set idempotency.store, unless the handler is idempotent or the worker builds a store in code")
	}
	switch s := c.Settings.Fleet; {
	case s.Store != "":
		checkStore(ctx, &r, "fleet", s.Store) // its warnings are about idempotency records
	case s != worker.Fleet{}:
		r.add(Warning, "fleet", unchecked, c.variable("FLEET_STORE"))
	}

	c.advise(&r, info)
	return r
}

// checkBroker returns the zero Info if the queue could not be opened.
func (c *Consumer) checkBroker(ctx context.Context, r *Report) transport.Info {
	var queue transport.Queue
	broker, err := c.broker()
	if err == nil {
		queue, err = c.connect(ctx, broker, c.Exclusive())
	}
	switch {
	case err == nil:
	case errors.Is(err, errInProcess), errors.Is(err, errNotCreated):
		r.add(Warning, "broker", "%v", err)
		return transport.Info{}
	default:
		r.add(Error, "broker", "%v", err)
		return transport.Info{}
	}
	defer closeQueue(queue) //nolint:errcheck // it holds no message

	info := queue.Info()
	r.add(OK, "broker", "reached queue %s on %s at %s", info.Name, info.System, info.Address)
	for _, warning := range info.Warnings {
		r.add(Warning, "broker", "%s", warning)
	}
	if c.Settings.Order.Key != "" && info.Grouped {
		r.add(Error, "order", "the queue is already ordered by its groups or sessions; remove order.key")
	}
	return info
}

func checkStore(ctx context.Context, r *Report, subject, url string) (warnings []string) {
	store, err := idempotency.FromURL(url)
	if err != nil {
		r.add(Error, subject, "%v", err)
		return nil
	}
	defer store.Close()
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	switch warnings, err = store.Check(ctx); {
	case err == nil:
		r.add(OK, subject, "reached the store")
	case errors.Is(err, idempotency.ErrSetup):
		r.add(Error, subject, "%v", err)
	default:
		r.add(Error, subject, "cannot reach the store: %v; check that it is up and that its address is right", err)
	}
	return warnings
}
