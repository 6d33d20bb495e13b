// Package sqsserver runs an SQS look-alike on loopback, behind a proxy that
// enforces the limits of SQS, counts requests and injects faults. Counts,
// rights and faults belong to a [Queue], so parallel tests can share a server.
package sqsserver

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/drover/drover/internal/testserver"
)

const region = "us-east-1"

// Server is a running look-alike and its proxy.
type Server struct {
	process  *testserver.Process
	upstream string
	pool     *http.Client
	proxy    *httptest.Server
	stopping chan struct{}
	client   *sqs.Client
	direct   *sqs.Client // goes round the proxy

	mu     sync.Mutex
	queues map[string]*Queue
}

// Start runs fauxqs, which is fast enough for load.
func Start() (*Server, error) {
	process, addr, err := testserver.ServeScript("sqs.js")
	if err != nil {
		return nil, err
	}
	return behindProxy(process, addr), nil
}

// StartMoto runs moto, a second opinion for a few hundred messages at most.
func StartMoto() (*Server, error) {
	moto, err := testserver.Path("moto", "bin", "moto_server")
	if err != nil {
		return nil, err
	}
	port := testserver.FreePort()
	cmd := exec.Command(moto, "-H", "127.0.0.1", "-p", strconv.Itoa(port))
	// Python's SDK takes an empty AWS_PROFILE for a profile's name.
	cmd.Env = slices.DeleteFunc(append(os.Environ(), environment()...), func(pair string) bool {
		return strings.HasPrefix(pair, "AWS_PROFILE=")
	})
	process, err := testserver.Serve(cmd, testserver.Listening(testserver.Addr(port)))
	if err != nil {
		return nil, err
	}
	return behindProxy(process, testserver.Addr(port)), nil
}

func behindProxy(process *testserver.Process, addr string) *Server {
	s := &Server{
		process:  process,
		upstream: "http://" + addr,
		pool:     &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}},
		stopping: make(chan struct{}),
		queues:   map[string]*Queue{},
	}
	s.proxy = httptest.NewServer(http.HandlerFunc(s.serve))
	s.client, s.direct = s.newClient(s.proxy.URL), s.newClient(s.upstream)
	return s
}

func (s *Server) newClient(endpoint string) *sqs.Client {
	return sqs.New(sqs.Options{
		Region:       region,
		BaseEndpoint: aws.String(endpoint),
		Credentials:  credentials.NewStaticCredentialsProvider("test", "test", ""),
		HTTPClient:   s.pool,
	})
}

// Stop ends the server and every request to it.
func (s *Server) Stop() {
	close(s.stopping)
	s.process.Kill()
	s.proxy.Close()
	s.pool.CloseIdleConnections()
}

// Addr returns the proxy's host and port.
func (s *Server) Addr() string { return s.proxy.Listener.Addr().String() }

// Endpoint returns the proxy's HTTP URL.
func (s *Server) Endpoint() string { return s.proxy.URL }

// BrokerURL returns the server's sqs:// URL. A process that opens it needs [Server.Env].
func (s *Server) BrokerURL() string { return "sqs://" + region + "?endpoint=" + s.proxy.URL }

// Client returns an SDK client that goes through the proxy.
func (s *Server) Client() *sqs.Client { return s.client }

// Env returns NAME=VALUE pairs that give the AWS credential chain dummy keys,
// and keep it from this machine's profiles and from any metadata address.
func (s *Server) Env() []string { return environment() }

// Setenv applies [Server.Env] to this process.
func (s *Server) Setenv() {
	for _, pair := range environment() {
		name, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(name, value) // fails only for a malformed name
	}
}

func environment() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=test",
		"AWS_SECRET_ACCESS_KEY=test",
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

var shared testserver.Shared[*Server]

// Shared returns this test binary's one fauxqs, after [Server.Setenv]. It skips
// the test if no servers are installed. TestMain ends it with [StopShared].
func Shared(t testing.TB) *Server {
	t.Helper()
	return shared.Require(t, "SQS", func() (*Server, error) {
		s, err := Start()
		if err == nil {
			s.Setenv()
		}
		return s, err
	})
}

// StopShared stops the server that [Shared] started, if it did.
func StopShared() { shared.Stop() }
