package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/middleware"
)

// Worker runs the consumers of one config. It runs once.
type Worker struct {
	options   *options
	consumers map[string]*consumer
	floor     *middleware.Floor
	path      string // of the config file, if there is one

	reloadFailures atomic.Int64
	reloadFailing  atomic.Bool
	instruments    *middleware.Instruments
	endpoints      http.Handler
	endpointsOnce  sync.Once

	mu       sync.Mutex
	config   Config
	mistakes []error // made in calls to Handle
	started  bool
}

// Load builds a worker from a YAML file. While it runs it follows the file,
// and applies each change as [Worker.Update] does.
func Load(path string, opts ...Option) (*Worker, error) {
	config, err := ReadConfig(path)
	if err != nil {
		return nil, err
	}
	w, err := New(config, opts...)
	if err != nil {
		return nil, err
	}
	w.path = path
	return w, nil
}

// New builds a worker. It reports every mistake in config at once, and
// connects to nothing.
func New(config Config, opts ...Option) (*Worker, error) {
	o := newOptions(opts)
	config, err := config.resolve(o.provided())
	if err != nil {
		return nil, err
	}

	w := &Worker{options: o, config: config, consumers: map[string]*consumer{}, floor: middleware.NewFloor()}
	w.instruments = middleware.NewInstruments(o.tracerProvider)
	var mistakes []error
	for _, name := range slices.Sorted(maps.Keys(config.Consumers)) {
		w.consumers[name] = newConsumer(w, name, config.Consumers[name])
		mistakes = append(mistakes, w.consumers[name].checkURLs(config))
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}
	return w, nil
}

// Handle gives the named consumer its handler. Call it once for each consumer,
// before [Worker.Run], which reports any mistake.
func (w *Worker) Handle(consumer string, h Handler, opts ...HandleOption) {
	w.bind(consumer, binding{handler: h}, opts)
}

// HandleBatch is [Worker.Handle] for a handler that takes several messages at
// once. The consumer's concurrency limits and timeout then apply to batches, and
// its rates still count messages.
func (w *Worker) HandleBatch(consumer string, batch Batch, h BatchHandler, opts ...HandleOption) {
	batch.Size = cmp.Or(batch.Size, 100)
	batch.Bytes = cmp.Or(batch.Bytes, 4<<20)
	batch.Wait = cmp.Or(batch.Wait, 50*time.Millisecond)
	w.bind(consumer, binding{batchHandler: h, batch: batch}, opts)
}

const maxBatchSize = 10_000

func (w *Worker) bind(name string, b binding, opts []HandleOption) {
	for _, apply := range opts {
		apply(&b)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started {
		panic("worker: Handle called after Run")
	}

	var mistake string
	switch c := w.consumers[name]; {
	case c == nil:
		mistake = fmt.Sprintf("is not in the config, which has %q", slices.Sorted(maps.Keys(w.consumers)))
	case c.binding != nil:
		mistake = "was given two handlers; use Route to share a queue between them"
	case b.handler == nil && b.batchHandler == nil:
		mistake = "was given a nil handler"
	case b.batch.Size < 0 || b.batch.Size > maxBatchSize || b.batch.Bytes < 0 || b.batch.Wait < 0:
		mistake = fmt.Sprintf("was given the batch limits %+v; none may be negative, nor Size above %d", b.batch, maxBatchSize)
	default:
		c.binding = &b
		return
	}
	w.mistakes = append(w.mistakes, fmt.Errorf("consumer %q %s", name, mistake))
}

// Run consumes until ctx ends, then drains and returns nil. It waits out any
// outage. It returns an error only for a mistake that waiting cannot mend,
// such as a refused login, and drains the other consumers first.
//
// Handlers see the values of ctx, but not its end: they are cancelled only at
// the drain timeout.
func (w *Worker) Run(ctx context.Context) error {
	if err := w.start(); err != nil {
		return err
	}
	stopObserving, err := w.observe(ctx)
	if err != nil {
		return err
	}
	defer stopObserving()

	group, ctx := errgroup.WithContext(ctx)
	for _, c := range w.consumers {
		group.Go(func() error {
			if err := c.run(ctx); err != nil {
				return fmt.Errorf("consumer %s: %w", c.name, err)
			}
			return nil
		})
	}
	if w.path != "" {
		group.Go(func() error {
			followConfig(ctx, w.path, w.reload)
			return nil
		})
	}
	return group.Wait()
}

func (w *Worker) start() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started {
		return errors.New("a worker runs only once; build another")
	}
	mistakes := slices.Clone(w.mistakes)
	for _, name := range slices.Sorted(maps.Keys(w.consumers)) {
		if w.consumers[name].binding == nil {
			mistakes = append(mistakes, fmt.Errorf("consumer %q has no handler; call Handle before Run", name))
		}
	}
	w.started = len(mistakes) == 0
	return errors.Join(mistakes...)
}

func (w *Worker) drainTimeout() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.config.DrainTimeout
}
