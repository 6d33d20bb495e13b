package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

const footprintSuffix = ".footprint"

// footprint is what a worker holds on to.
type footprint struct {
	Heap, Goroutines int
	// Descriptors counts open connections and files.
	Descriptors int
}

func (f footprint) String() string {
	return fmt.Sprintf("%d KiB of heap, %d goroutines, %d connections and files", f.Heap>>10, f.Goroutines, f.Descriptors)
}

// within allows for pools, caches and buffers, which are bounded but not constant.
func (f footprint) within(baseline footprint) bool {
	return f.Heap <= baseline.Heap+baseline.Heap/5+512<<10 &&
		f.Goroutines <= baseline.Goroutines+10 && f.Descriptors <= baseline.Descriptors+10
}

// reportFootprints answers each SIGUSR1 by writing the process's footprint to
// path, and its goroutines to its log.
func reportFootprints(path string) {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	for range asked {
		runtime.GC()
		runtime.GC() // a sync.Pool takes two
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) // only to explain a leak
		open, err := os.ReadDir("/dev/fd")
		if err == nil {
			text, _ := json.Marshal(footprint{int(memory.HeapAlloc), runtime.NumGoroutine(), len(open)})
			err = os.WriteFile(path, text, 0o600)
		}
		if err != nil {
			fatal(err)
		}
	}
}

func (p *process) footprint() (f footprint, err error) {
	path := p.journal + footprintSuffix
	_ = os.Remove(path) // there is none at first
	p.Signal(syscall.SIGUSR1)
	err = eventually(time.Minute, func() error {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return json.Unmarshal(text, &f)
	})
	return f, err
}
