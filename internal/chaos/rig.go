package chaos

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/drover/drover/internal/ledger"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
)

// setup describes one queue and its consumer.
type setup struct {
	name    string
	broker  broker
	guard   guard // nil for none
	ordered bool
	// lease is the broker's lease and the claim's TTL.
	lease time.Duration
	// receiveLimit is that of SQS and Service Bus. Default 100.
	receiveLimit int
	// retry is the consumer's retry setting, as YAML.
	retry string
}

// consumer is a setup with its queue and store made.
type consumer struct {
	setup
	queue *queue
	store store
	sent  []ledger.Message
}

// rig is a fleet of workers, with the queues that they consume.
type rig struct {
	servers   *servers
	consumers []*consumer
	fleet     *fleet
	links     link

	configuring sync.Mutex
}

// newRig makes each setup's queue and store, and keeps its files in dir. No
// worker runs yet. Even beside an error, the caller closes the rig.
func newRig(s *servers, dir string, setups ...setup) (*rig, error) {
	r := &rig{servers: s, fleet: &fleet{dir: dir}}
	r.fleet.env = []string{configVariable + "=" + r.configPath()}
	for _, spec := range setups {
		spec.lease, spec.receiveLimit = cmp.Or(spec.lease, lease), cmp.Or(spec.receiveLimit, 100)
		spec.retry = cmp.Or(spec.retry, "{max_attempts: 3, initial_delay: 200ms}")
		c := &consumer{setup: spec}
		var err error
		if c.queue, err = spec.broker(r, spec); err == nil && spec.guard != nil {
			c.store, err = spec.guard(r, spec)
		}
		if err != nil {
			return r, err
		}
		r.consumers, r.fleet.env = append(r.consumers, c), append(r.fleet.env, c.queue.env...)
	}
	return r, errors.Join(os.MkdirAll(dir, 0o700), r.configure(tuning{concurrency: 16}))
}

func (r *rig) close() {
	_ = r.fleet.stop(syscall.SIGKILL) // finish reports the problems
	r.links.each((*testserver.Proxy).Close)
}

// link puts a proxy before each target.
func (r *rig) link(targets ...string) (link, error) {
	var l link
	for _, target := range targets {
		proxy, err := testserver.NewProxy(target)
		if err != nil {
			return nil, err
		}
		l, r.links = append(l, proxy), append(r.links, proxy)
	}
	return l, nil
}

// tuning holds the settings that change while workers run.
type tuning struct {
	concurrency int
	paused      bool
	noBreaker   bool
}

func (r *rig) configPath() string { return filepath.Join(r.fleet.dir, "drover.yaml") }

func (r *rig) configure(t tuning) error {
	var text strings.Builder
	// An open breaker would otherwise keep the last bad messages for hours.
	fmt.Fprintf(&text, "drain_timeout: %v\ndefaults: {concurrency: %d, paused: %v, breaker: {disabled: %v, max_open: 10s}}\nconsumers:\n",
		drainTimeout, t.concurrency, t.paused, t.noBreaker)
	for _, c := range r.consumers {
		fmt.Fprintf(&text, "  %s:\n    broker: %q\n    queue: %s\n    retry: %s\n", c.name, c.queue.url, c.queue.name, c.retry)
		if c.store.url != "" {
			fmt.Fprintf(&text, "    idempotency: {store: %q, claim_ttl: %v}\n", c.store.url, c.lease)
		}
		if c.ordered && c.queue.keyed {
			text.WriteString("    order: {key: body.key}\n")
		}
	}
	r.configuring.Lock()
	defer r.configuring.Unlock()
	next := r.configPath() + ".next"
	return errors.Join(os.WriteFile(next, []byte(text.String()), 0o600), os.Rename(next, r.configPath()))
}

// send queues n new messages. The message func gives each its task, and says
// how many times it is sent. An outage is waited out, which may add more copies.
func (c *consumer) send(n int, message func(i int) (t task, copies int)) error {
	var messages []transport.Message
	for i := range n {
		t, copies := message(i)
		id := strconv.Itoa(len(c.sent))
		c.sent = append(c.sent, ledger.Message{ID: id, Key: t.Key, Bad: t.Doom != ""})
		body, _ := json.Marshal(t)
		for range copies {
			messages = append(messages, transport.Message{ID: id, Body: body, Group: t.Key})
		}
	}
	return eventually(stallTimeout, func() error { return c.queue.send(messages) })
}

// stallTimeout is how long a queue may go without getting shorter.
const stallTimeout = 2 * time.Minute

// awaitBacklog waits until the queue has at most n messages.
func (c *consumer) awaitBacklog(n int) error {
	least, progressed := math.MaxInt, time.Now()
	// A message on its way between two RabbitMQ queues can escape one count.
	for agreed := 0; agreed < 2; time.Sleep(250 * time.Millisecond) {
		left, err := c.queue.left()
		if agreed++; err != nil || left > n {
			agreed = 0
		}
		if err == nil && left < least {
			least, progressed = left, time.Now()
		}
		if time.Since(progressed) > stallTimeout {
			return errors.Join(fmt.Errorf("%s stalled with %d messages left", c.name, left), err)
		}
	}
	return nil
}

// finish lets the workers empty their queues, stops them, and audits each consumer.
func (r *rig) finish() ([]audit, error) {
	for _, c := range r.consumers {
		if err := c.awaitBacklog(0); err != nil {
			return nil, errors.Join(err, r.fleet.stop(syscall.SIGQUIT)) // their logs then show where
		}
	}
	problems := r.fleet.stop(syscall.SIGTERM)
	var audits []audit
	for _, c := range r.consumers {
		problems = errors.Join(problems, c.awaitBacklog(0)) // a drain must have brought nothing back
		a, err := r.audit(c)
		audits, problems = append(audits, a), errors.Join(problems, err)
	}
	return audits, problems
}

// log adds a line to the file of faults, which is read beside the workers' logs.
func (r *rig) log(text string) {
	if file, err := os.OpenFile(filepath.Join(r.fleet.dir, "faults.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		defer file.Close()
		fmt.Fprintln(file, time.Now().Format(clock), text)
	}
}
