// Package busserver runs the project's own Service Bus test server, which is
// in ../js/servicebus. It speaks to the real SDK, but what it does is this
// project's reading of Azure's documentation.
package busserver

import (
	"testing"

	"github.com/drover/drover/internal/testserver"
)

// URLVariable names a connection string, with the Manage right, for Azure or
// Microsoft's emulator. If it is set, the conformance suite runs there.
const URLVariable = "TEST_SERVICEBUS_URL"

// Rights are what a login may do.
type Rights string

// The logins that the server knows.
const (
	Manage     Rights = "Manage"
	ListenSend Rights = "Listen-Send"
	ListenOnly Rights = "Listen"
	SendOnly   Rights = "Send"
)

// Server is a running namespace. It keeps everything in memory.
type Server struct {
	process *testserver.Process
	addr    string
}

// Start runs a server on loopback.
func Start() (*Server, error) {
	process, addr, err := testserver.ServeScript("servicebus/main.js")
	if err != nil {
		return nil, err
	}
	return &Server{process: process, addr: addr}, nil
}

// Stop ends the server.
func (s *Server) Stop() { s.process.Kill() }

// Addr returns the host and port of both AMQP and the admin API.
func (s *Server) Addr() string { return s.addr }

// URL returns a connection string with every right.
func (s *Server) URL() string { return ConnectionString(s.addr, Manage) }

// ListenURL returns a connection string that may only receive.
func (s *Server) ListenURL() string { return ConnectionString(s.addr, ListenOnly) }

// ConnectionString returns a login for a server, or a proxy to one, at addr.
func ConnectionString(addr string, rights Rights) string {
	return "Endpoint=sb://" + addr + ";SharedAccessKeyName=" + string(rights) +
		";SharedAccessKey=test-key;UseDevelopmentEmulator=true"
}

// Token returns what the server takes for an Entra ID token.
func Token(rights Rights) string { return "entra:" + string(rights) }

var shared testserver.Shared[*Server]

// Shared returns the test binary's one server, starting it on first use. It
// skips the test if no servers are installed. TestMain calls [StopShared].
func Shared(t testing.TB) *Server {
	t.Helper()
	return shared.Require(t, "Service Bus", Start)
}

// StopShared ends the shared server, if it was started.
func StopShared() { shared.Stop() }
