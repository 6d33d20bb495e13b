package rabbitserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
)

// Eval runs Erlang expressions on the node and returns the printed result. It
// takes milliseconds, where rabbitmqctl takes a second.
func (s *Server) Eval(expressions string) (string, error) {
	if s.host == nil {
		return "", testkit.ErrExternal
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.host.program("erl_call"),
		"-address", testserver.Addr(s.distPort), "-c", s.host.cookie, "-h", testserver.Name(), "-e")
	cmd.Stdin = strings.NewReader(expressions + ".\n")
	out, err := cmd.CombinedOutput()
	result, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "{ok, ")
	if err != nil || !ok {
		return "", errors.Join(fmt.Errorf("erl_call: %s", out), err)
	}
	return strings.TrimSuffix(result, "}"), nil
}

// Alarm raises or clears the memory alarm, which blocks every connection that publishes.
func (s *Server) Alarm(on bool) error {
	call := "clear_alarm({resource_limit, memory, node()})"
	if on {
		call = "set_alarm({{resource_limit, memory, node()}, []})"
	}
	_, err := s.Eval("ok = rabbit_alarm:" + call + ", rabbit_alarm:get_alarms()")
	return err
}

// NewUser adds a login with the given permission patterns, and returns its
// URL. An empty pattern allows nothing.
func (s *Server) NewUser(configure, write, read string) (url string, err error) {
	name, password := testserver.Name(), rand.Text()
	_, err = s.Eval(fmt.Sprintf(`
		ok = rabbit_auth_backend_internal:add_user(<<%[1]q>>, <<%[2]q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%[1]q>>, <<"/">>, <<%[3]q>>, <<%[4]q>>, <<%[5]q>>, <<"test">>)`,
		name, password, configure, write, read))
	return "amqp://" + name + ":" + password + "@" + s.addr + "/", err
}

// ConsumeOnlyURL adds a login that may only read, and returns its URL.
func (s *Server) ConsumeOnlyURL() (string, error) { return s.NewUser("", "", ".*") }
