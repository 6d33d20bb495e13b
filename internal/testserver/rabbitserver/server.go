// Package rabbitserver runs RabbitMQ on loopback for tests and benchmarks.
package rabbitserver

import (
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
)

// dirVariable names an install prefix to use in place of the pinned RabbitMQ.
const dirVariable = "TEST_RABBITMQ_DIR"

// Server is one RabbitMQ node.
type Server struct {
	url, addr string
	host      *host // nil for the user's own broker
	name, dir string
	distPort  int

	mu      sync.Mutex
	process *testserver.Process // nil while down
	queues  []string            // made by NewQueue on the user's own broker
}

// host is what the nodes of a cluster share.
type host struct {
	prefix, cookie string
	dir            *testserver.Dir
	epmdPort       int
	epmd           *testserver.Process
}

// Start runs a node, with config as further lines of its rabbitmq.conf.
func Start(config ...string) (*Server, error) {
	cluster, err := startNodes(1, config)
	if err != nil {
		return nil, err
	}
	return cluster.Nodes[0], nil
}

func newHost() (*host, error) {
	h := &host{prefix: os.Getenv(dirVariable), cookie: rand.Text(), epmdPort: testserver.FreePort()}
	var err error
	if h.prefix == "" {
		if h.prefix, err = testserver.Path("env"); err != nil {
			return nil, err
		}
	}
	if h.dir, err = testserver.NewDir("rabbitmq"); err != nil {
		return nil, err
	}
	// Left to Erlang, the port mapper would be a daemon that outlives us.
	cmd := exec.Command(h.program("epmd"), "-address", "127.0.0.1", "-port", strconv.Itoa(h.epmdPort))
	if h.epmd, err = testserver.Serve(cmd, testserver.Listening(testserver.Addr(h.epmdPort))); err != nil {
		h.dir.Remove()
		return nil, err
	}
	return h, nil
}

// program finds one of Erlang's own programs.
func (h *host) program(name string) string {
	if found, _ := filepath.Glob(filepath.Join(h.prefix, "lib/erlang/erts-*/bin", name)); len(found) > 0 {
		return found[0]
	}
	return filepath.Join(h.prefix, "bin", name)
}

func (h *host) newNode(name string, config []string) (*Server, error) {
	addr := testserver.Addr(testserver.FreePort())
	s := &Server{
		url: "amqp://guest:guest@" + addr + "/", addr: addr,
		host: h, name: name, dir: filepath.Join(h.dir.Path, name), distPort: testserver.FreePort(),
	}
	config = append([]string{
		"listeners.tcp.1 = " + addr,
		"distribution.listener.interface = 127.0.0.1",
		"log.console = true",
		"log.console.level = warning",
		"log.file = false",
	}, config...)
	return s, errors.Join(
		os.Mkdir(s.dir, 0o700),
		os.WriteFile(filepath.Join(s.dir, "rabbitmq.conf"), []byte(strings.Join(config, "\n")+"\n"), 0o600),
		os.WriteFile(filepath.Join(s.dir, "plugins"), []byte("[].\n"), 0o600),
		os.WriteFile(filepath.Join(s.dir, ".erlang.cookie"), []byte(h.cookie), 0o400),
	)
}

// URL returns the URL of a login with every right.
func (s *Server) URL() string { return s.url }

// Addr returns the host and port that clients connect to.
func (s *Server) Addr() string { return s.addr }

// URLVia returns URL with other addresses, such as a proxy's, in place of Addr.
func (s *Server) URLVia(addrs ...string) string {
	return strings.Replace(s.url, s.addr, strings.Join(addrs, ","), 1)
}

// Up starts the node if it is down, on the same port and with the same data,
// and waits until it takes clients.
func (s *Server) Up() (err error) {
	if s.host == nil {
		return testkit.ErrExternal
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		return nil
	}
	cmd := exec.Command(filepath.Join(s.host.prefix, "lib/rabbitmq/sbin/rabbitmq-server"))
	cmd.Dir = s.dir
	cmd.Env = []string{
		"PATH=" + filepath.Join(s.host.prefix, "bin") + ":" + os.Getenv("PATH"),
		"HOME=" + s.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(s.host.epmdPort),
		// These also reach the short-lived nodes that RabbitMQ starts.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		// With this the script becomes the VM instead of forking it, so the VM dies with us.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput",
		"RABBITMQ_SCHEDULER_BIND_TYPE=u",
		"RABBITMQ_NODENAME=" + s.name,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(s.distPort),
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(s.dir, "rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(s.dir, "plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(s.dir, "data"),
		"RABBITMQ_LOG_BASE=" + filepath.Join(s.dir, "log"),
	}
	s.process, err = testserver.Serve(cmd, testserver.Listening(s.addr))
	return err
}

// Down shuts the node down in good order, and keeps its data.
func (s *Server) Down() { s.end(syscall.SIGTERM) }

// Kill ends the node as kill -9 does, and keeps its data.
func (s *Server) Kill() { s.end(syscall.SIGKILL) }

func (s *Server) end(sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return
	}
	s.process.Signal(sig)
	select {
	case <-s.process.Exited():
	case <-time.After(time.Minute):
	}
	s.process.Kill()
	s.process = nil
}

// Restart is Down, then Up.
func (s *Server) Restart() error {
	s.Down()
	return s.Up()
}

// Stop ends a node made by Start for good, and removes its data.
func (s *Server) Stop() {
	if s.host == nil {
		s.deleteQueues()
		return
	}
	s.Kill()
	s.host.epmd.Kill()
	s.host.dir.Remove()
}

// Log returns the warnings and errors that the node has logged since it came up.
func (s *Server) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return ""
	}
	return s.process.Output()
}
