package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/drover/drover/transport"
)

// Trial is one contender's run of one case.
type Trial struct {
	Case
	Contender string
	Profile   string

	BrokerURL, StoreURL string
	QueueNames          []string
}

// Result is what a trial measured, from its first handler's start to its last one's end.
type Result struct {
	PerSecond float64
	// CPU is the process's time a message or, when idle, a second.
	CPU        time.Duration
	PeakMemory int
	// Busy is the share of the slots' time that was spent working.
	Busy float64
	// P99 is from publishing to the handler's start.
	P99 time.Duration
	// Requests a message and MostHeld are counted by the SQS proxy.
	Requests float64
	MostHeld int
}

// consume runs handle on every message of the trial's queues until ctx ends.
type consume func(ctx context.Context, t Trial, handle func(id string, body []byte)) error

var contenders = map[string]consume{
	"drover":    runDrover,
	"watermill": runWatermill,
	"gocloud":   runGoCloud,
	"plain":     runPlain,
	"ceiling":   runCeiling,
}

func (t Trial) variant() string {
	_, variant, _ := strings.Cut(t.Contender, "+")
	return variant
}

func (t Trial) message(i int) transport.Message {
	key := i % cmp.Or(t.Keys, 1000)
	head, tail := `{"pad":"`, fmt.Sprintf(`","type":"charge","account":"a%d","n":%d}`, key, i)
	if t.variant() == "envelope" {
		head = fmt.Sprintf(`{"specversion":"1.0","id":"%d","source":"/s","type":"charge","data":`, i) + head
		tail += "}"
	}
	if t.Arrivals > 0 {
		head = strconv.FormatInt(time.Now().UnixNano(), 10) + " "
	}
	pad := bytes.Repeat([]byte("x"), max(t.BodySize-len(head)-len(tail), 0))
	return transport.Message{ID: strconv.Itoa(i), Body: slices.Concat([]byte(head), pad, []byte(tail))}
}

// poisoned says whether a message always fails, in the variant where 5% do.
func poisoned(id string) bool {
	n, _ := strconv.Atoi(id)
	return n%20 == 7
}

func (t Trial) run() (Result, error) {
	if t.Profile != "" {
		file, err := os.Create(t.Profile)
		if err != nil {
			return Result{}, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return Result{}, err
		}
		defer pprof.StopCPUProfile()
	}

	w := &workload{Trial: t, want: int64(t.Messages), finished: make(chan struct{}), downstream: make(chan struct{}, t.Downstream)}
	if t.variant() == "poison" {
		w.want -= w.want / 20
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	name, _, _ := strings.Cut(t.Contender, "+")
	ended := make(chan error, 1)
	go func() { ended <- contenders[name](ctx, t, w.handle) }()
	if t.Idle > 0 {
		go w.idle()
	}

	select {
	case err := <-ended:
		return Result{}, errors.Join(fmt.Errorf("stopped after %d of %d messages", w.handled.Load(), w.want), err)
	case <-w.finished:
	}
	time.Sleep(300 * ms) // the peers have no drain for their last acks
	cancel()
	if err := <-ended; err != nil && !errors.Is(err, context.Canceled) {
		return Result{}, err
	}
	if handled := w.handled.Load(); handled != w.want {
		return Result{}, fmt.Errorf("handled %d messages of %d", handled, w.want)
	}
	return w.result, nil
}

// workload is the handler that every contender runs, and its measurements.
type workload struct {
	Trial
	want       int64
	downstream chan struct{}

	begin    sync.Once
	began    time.Time
	beganCPU time.Duration
	handled  atomic.Int64
	worked   atomic.Int64
	mu       sync.Mutex
	waits    []time.Duration

	result   Result
	finished chan struct{}
}

func (w *workload) handle(id string, body []byte) {
	w.begin.Do(func() { w.began, w.beganCPU = time.Now(), cpuTime() })
	if w.Arrivals > 0 {
		stamp, _, _ := bytes.Cut(body, []byte(" "))
		sent, _ := strconv.ParseInt(string(stamp), 10, 64)
		w.mu.Lock()
		w.waits = append(w.waits, time.Since(time.Unix(0, sent)))
		w.mu.Unlock()
	}
	if w.Work > 0 {
		w.work(id)
	}
	if w.handled.Add(1) == w.want {
		w.finish()
	}
}

func (w *workload) work(id string) {
	if w.Downstream > 0 {
		w.downstream <- struct{}{}
		defer func() { <-w.downstream }()
	}
	work, began := w.Work, time.Now()
	if w.SlowTail > 0 && strings.HasSuffix(id, "00") {
		work = w.SlowTail
	}
	time.Sleep(work)
	w.worked.Add(int64(time.Since(began)))
}

func (w *workload) finish() {
	elapsed := time.Since(w.began)
	w.result = Result{
		PerSecond:  float64(w.want) / elapsed.Seconds(),
		CPU:        (cpuTime() - w.beganCPU) / time.Duration(w.want),
		PeakMemory: peakMemory("self"),
		Busy:       float64(w.worked.Load()) / float64(elapsed) / float64(w.Slots*w.workers()*max(w.Queues, 1)),
	}
	if w.Arrivals > 0 {
		waits := w.waits[w.Arrivals:] // the first second is the start-up
		slices.Sort(waits)
		w.result.P99 = waits[len(waits)*99/100]
	}
	close(w.finished)
}

func (w *workload) idle() {
	time.Sleep(3 * time.Second) // the start-up
	before := cpuTime()
	time.Sleep(w.Idle)
	w.result = Result{CPU: (cpuTime() - before) / (w.Idle / time.Second), PeakMemory: peakMemory("self")}
	close(w.finished)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// peakMemory reads Linux's high-water mark, since rusage's includes the parent's.
func peakMemory(process string) (size int) {
	status, _ := os.ReadFile("/proc/" + process + "/status")
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(after, &size)
	return size * kib
}
