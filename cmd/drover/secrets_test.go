package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/internal/testserver/redisserver"
)

const secret = "hunter2hunter2"

func expectNoSecret(t *testing.T, settings string, lines ...string) {
	c := newCLI(t, settings)
	for _, line := range lines {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		out, errOut, exit := c.runUnder(ctx, strings.Fields(line)...)
		cancel()
		if strings.Contains(out+errOut, secret) || exit != exitFailed {
			t.Errorf("with {%s}, drover %s exits with %d after\n%s%s", settings, line, exit, out, errOut)
		}
	}
}

// refusing returns the address of a server of this test that hangs up on everyone.
func refusing(t *testing.T) string {
	proxy, err := testserver.NewProxy("")
	testkit.Must(t, err)
	proxy.Refuse(true)
	t.Cleanup(proxy.Close)
	return proxy.Addr()
}

func TestFailingURLsShowNoSecret(t *testing.T) {
	t.Parallel()
	down := refusing(t)
	fill := strings.NewReplacer("SECRET", secret, "DOWN", down).Replace
	for _, url := range []string{
		"amqp://u:SECRET@DOWN/", "amqps://u:SECRET@DOWN/", "amqp://u:SECRET%zz@DOWN/", "amqp://u:SECRET/x@DOWN/", "amqp://u:SECRET@DOWN/?heartbeat=x",
		"amqp:/u:SECRET@DOWN", "u:SECRET@DOWN", "kafka://u:SECRET@DOWN", "sqs://key:SECRET@us-east-1", "servicebus://u:SECRET@DOWN",
		"Endpoint=sb://DOWN/;SharedAccessKey=SECRET", "Endpoint=sb://DOWN/;SharedAccessKeyName=a;SharedAccessKey:SECRET", "SharedAccessKey=SECRET",
	} {
		expectNoSecret(t, on(fill(url), "work"), "check", "check --json", "stats", "dlq list jobs", "dlq redrive jobs --all --yes", "send jobs {}")
	}
	for _, url := range []string{
		"redis://:SECRET@DOWN", "redis://:SECRET%zz@DOWN", "redis://:SECRET@DOWN/x", "redis://DOWN?pasword=SECRET",
		"postgres://u:SECRET@DOWN/db", "postgres://u:SECRET@DOWN/db?sslmode=x", "postgres://u@DOWN/db?password=SECRET&connect_timeout=x",
	} {
		expectNoSecret(t, fmt.Sprintf("queue: work, idempotency: {store: %q}", fill(url)), "check")
	}
	for _, settings := range []string{`queue: work, timeout: "SECRET"`, `queue: work, broker: "amqp://u:SECRET@DOWN`, `queue: work, brokr: "amqp://u:SECRET@DOWN"`} {
		expectNoSecret(t, fill(settings), "check", "stats")
	}
}

func TestRefusedLoginsShowNoSecret(t *testing.T) {
	t.Parallel()
	rabbit := "amqp://nobody:" + secret + "@" + rabbitserver.Shared(t).Addr() + "/"
	redis := "redis://:" + secret + "@" + redisserver.New(t, redisserver.Options{Password: "other"}).Addr()
	expectNoSecret(t, on(rabbit, "work")+fmt.Sprintf(", idempotency: {store: %q}", redis), "check")

	bus := "Endpoint=sb://" + busserver.Shared(t).Addr() + "/;SharedAccessKeyName=nobody;SharedAccessKey=" + secret + ";UseDevelopmentEmulator=true"
	expectNoSecret(t, on(bus, "work"), "check", "dlq list jobs")
}
