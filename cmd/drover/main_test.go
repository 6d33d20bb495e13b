package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/drover/drover/internal/ops/opstest"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/pgserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport/memory"
)

// asCommand makes the test binary run as drover itself.
const asCommand = "TEST_RUN_AS_DROVER"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	logging.Disable()
	defer rabbitserver.StopShared()
	defer sqsserver.StopShared()
	defer busserver.StopShared()
	defer pgserver.StopShared()
	m.Run()
}

// cli runs the command on one config file.
type cli struct {
	t        *testing.T
	config   string
	stdin    io.Reader
	terminal bool
}

// newCLI writes a config whose consumer "jobs" has these settings, in YAML's flow style.
func newCLI(t *testing.T, settings string) cli {
	path := filepath.Join(t.TempDir(), "drover.yaml")
	testkit.Must(t, os.WriteFile(path, []byte("consumers:\n  jobs: {"+settings+"}\n"), 0o600))
	return cli{t: t, config: path, stdin: strings.NewReader("")}
}

// typing returns c at a terminal, where in is typed.
func (c cli) typing(in io.Reader) cli {
	c.stdin, c.terminal = in, true
	return c
}

func (c cli) runUnder(ctx context.Context, args ...string) (out, errOut string, exit int) {
	var stdout, stderr bytes.Buffer
	a := &app{in: c.stdin, out: &stdout, errOut: &stderr, isTerminal: func(any) bool { return c.terminal }}
	exit = a.run(ctx, append([]string{"--config", c.config}, args...))
	return stdout.String(), stderr.String(), exit
}

// expect runs a command line, and checks its exit code and that it prints each of texts.
func (c cli) expect(exit int, line string, texts ...string) string {
	c.t.Helper()
	out, errOut, got := c.runUnder(c.t.Context(), strings.Fields(line)...)
	if got != exit {
		c.t.Fatalf("drover %s: exit code %d, want %d\n%s%s", line, got, exit, out, errOut)
	}
	for _, text := range texts {
		if !strings.Contains(out+errOut, text) {
			c.t.Errorf("drover %s does not print %q:\n%s%s", line, text, out, errOut)
		}
	}
	return out + errOut
}

func (c cli) decode(line string, into any) {
	c.t.Helper()
	out, errOut, _ := c.runUnder(c.t.Context(), strings.Fields(line+" --json")...)
	if err := json.Unmarshal([]byte(out), into); err != nil {
		c.t.Fatalf("drover %s --json: %v\n%s%s", line, err, out, errOut)
	}
}

// start runs a command line in a process of its own.
func (c cli) start(line string) (*exec.Cmd, *testserver.Process) {
	cmd := exec.Command(os.Args[0], append(strings.Fields(line), "--config", c.config)...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	process, err := testserver.Start(cmd)
	testkit.Must(c.t, err)
	c.t.Cleanup(process.Kill)
	return cmd, process
}

// inMemory is a cli whose queue, "work", is in this process.
type inMemory struct {
	cli
	opstest.Queue
}

func newInMemory(t *testing.T) inMemory {
	queue := opstest.NewQueue(t, memory.Spec{})
	return inMemory{newCLI(t, on(queue.BrokerURL, "work")), queue}
}

func (m inMemory) expectDepth(ready, dead int) {
	m.t.Helper()
	if depth := m.Broker.Depth("work"); depth.Ready != ready || depth.Dead != dead {
		m.t.Errorf("the queue has %+v, want %d ready and %d dead", depth, ready, dead)
	}
}
