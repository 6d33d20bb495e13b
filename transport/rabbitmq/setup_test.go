package rabbitmq_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/rabbitserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/rabbitmq"
)

func TestURLs(t *testing.T) {
	for _, url := range []string{
		"amqp://host",
		"amqps://u:p%2F,x@a:1,[::1]:2,c/v%2Fhost?heartbeat=5&consumer_timeout=2h",
		"amqp://u:p@a?consumer_timeout=90s",
	} {
		if _, err := transport.FromURL(url); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
	for _, url := range []string{
		"amqp://", "amqp://u:secret@a,,b/", "amqp://u:secret@a:port/", "amqp://u:secret@a:70000/", "amqp://u:secret%zz@a/",
		"amqp://u:12/secret@a/", "amqp://u:12?secret@a/", "amqp://u:secret#@a/", "amqp://u:secret@a/?heartbeat=often",
		"amqp://u:secret@a/?consumer_timeout=30", "amqp://u:secret@a/?consumertimeout=1h", "amqp://u:secret@a/?cacertfile=ca.pem",
	} {
		if _, err := transport.FromURL(url); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestMistakesAreToldFromOutages(t *testing.T) {
	s := sharedSite(t)
	for url, mistake := range map[string]bool{
		"amqp://guest:secret@" + s.server.Addr():                        true,
		s.server.URL() + "no-such-vhost":                                true,
		"amqp://guest:secret@" + testserver.Addr(testserver.FreePort()): false,
	} {
		_, err := s.tryOpen(url, transport.Options{})
		if err == nil || errors.Is(err, transport.ErrSetup) != mistake || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestOwnClientConfig(t *testing.T) {
	s := sharedSite(t)
	open := func(own amqp.Config) (transport.Queue, error) {
		// Neither the URL's host nor its login works without the config.
		broker, err := rabbitmq.New("amqp://nobody:wrong@127.0.0.1:1", func(_ context.Context, config *amqp.Config) error {
			uri, err := amqp.ParseURI(s.server.URL())
			*config = own
			config.SASL, config.Vhost = []amqp.Authentication{uri.PlainAuth()}, uri.Vhost
			config.Dial = func(network, _ string) (net.Conn, error) { return net.Dial(network, s.server.Addr()) }
			return err
		})
		testkit.Must(t, err)
		return broker.Open(t.Context(), transport.Options{Queue: s.name})
	}
	q, err := open(amqp.Config{})
	testkit.Must(t, err)
	c := client{q.(fullQueue), t}
	testkit.Must(t, c.Send(t.Context(), transport.Message{ID: "0"}))
	testkit.Must(t, c.Prefetch(t.Context(), 1))
	wantIDs(t, c.take(1), 0)
	c.close()

	for _, unsafe := range []amqp.Config{{Recovery: &amqp.Recovery{}}, {TLSClientConfig: &tls.Config{}}} {
		_, err = open(unsafe)
		testkit.Wraps(t, err, transport.ErrSetup)
	}
}

func TestASlowDialFuncGivesWayToTheNextHost(t *testing.T) {
	s := sharedSite(t)
	answer := make(chan struct{})
	late, peer := net.Pipe()
	broker, err := rabbitmq.New(s.server.URLVia("127.0.0.1:1", s.server.Addr())+"?connection_timeout=2000", func(_ context.Context, config *amqp.Config) error {
		config.Dial = func(network, address string) (net.Conn, error) {
			if address == s.server.Addr() {
				return net.Dial(network, address)
			}
			<-answer
			return late, nil
		}
		return nil
	})
	testkit.Must(t, err)
	q, err := broker.Open(t.Context(), transport.Options{Queue: s.name})
	testkit.Must(t, err)
	testkit.Must(t, q.Close(t.Context()))

	testkit.Must(t, peer.SetDeadline(time.Now().Add(patience)))
	close(answer)
	_, err = peer.Read(make([]byte, 1))
	testkit.Wraps(t, err, io.EOF)
}

func (s site) user(configure, write, read string) string {
	url, err := s.server.NewUser(configure, write, read)
	testkit.Must(s.t, err)
	return url
}

func wantWarning(t *testing.T, info transport.Info, retry transport.RetryMode, right string) {
	t.Helper()
	if info.Retry != retry || len(info.Warnings) != 1 || !strings.Contains(info.Warnings[0], right) {
		t.Fatalf("got retry mode %d and %q; want mode %d and one warning about %q", info.Retry, info.Warnings, retry, right)
	}
}

func TestConsumeRightsOnly(t *testing.T) {
	for right, write := range map[string]string{"write right": "", "configure": ".*"} {
		t.Run(right, func(t *testing.T) {
			s := sharedSite(t)
			s.fill(2)
			c := s.openAt(s.user("", write, ".*"), 2, transport.Options{})
			wantWarning(t, c.Info(), transport.RetryUnsupported, right)
			held := c.take(2)
			testkit.Wraps(t, held[0].Retry(t.Context(), time.Second, transport.History{}), errors.ErrUnsupported)
			testkit.Wraps(t, held[0].DeadLetter(t.Context(), transport.Failure{}), errors.ErrUnsupported)
			testkit.Wraps(t, c.Isolate(t.Context(), held[0], transport.History{}), errors.ErrUnsupported)
			if d, err := c.NextIsolated(t.Context()); d != nil || err != nil {
				t.Fatalf("from a missing suspect queue: %v, %v", d, err)
			}
			c.ack(held[1])
			c.close()
			s.awaitReady(1)
		})
	}
}

func TestHelperQueuesThatOthersDeclared(t *testing.T) {
	s := sharedSite(t)
	s.fill(1)
	admin := s.open(1)
	testkit.Must(t, admin.take(1)[0].Retry(t.Context(), 200*time.Millisecond, transport.History{}))
	admin.close()

	c := s.openAt(s.user("", `^amq\.default$`, ".*"), 2, transport.Options{})
	if info := c.Info(); info.Retry != transport.RetryByCopy || len(info.Warnings) > 0 {
		t.Fatalf("got %+v", info)
	}
	testkit.Must(t, c.take(1)[0].Retry(t.Context(), time.Hour, transport.History{Failures: 3}))
	d := c.take(1)[0] // cut short to the longest delay there is
	if d.History.Failures != 3 {
		t.Fatalf("got %+v", d.History)
	}

	testkit.Must(t, s.server.Delete(s.name+".dlq", s.name+".retry.200ms"))
	testkit.Wraps(t, d.DeadLetter(t.Context(), transport.Failure{}), errors.ErrUnsupported)
	testkit.Wraps(t, d.Retry(t.Context(), time.Second, transport.History{}), errors.ErrUnsupported)
	c.close()
	s.awaitReady(1)
}

func TestNoReadRight(t *testing.T) {
	s := sharedSite(t)
	c, err := s.tryOpen(s.user(".*", ".*", `\.`), transport.Options{})
	if err == nil {
		testkit.Must(t, c.Prefetch(t.Context(), 1))
		err = c.failure(patience)
	}
	testkit.Wraps(t, err, transport.ErrSetup)
}

func TestCreatedQueueOutlastsTheDefaultDeliveryLimit(t *testing.T) {
	t.Parallel()
	s := site{t, rabbitserver.Shared(t), testserver.Name()}
	c := s.openAt(s.server.URL(), 1, transport.Options{Create: true})
	if got := c.Info().Identity; strings.HasSuffix(s.server.URL(), "/") && got != "rabbitmq/%2F/"+s.name {
		t.Errorf("the identity, which is a stored format, is %q", got)
	}
	s.fill(1)
	for want := 1; want <= 25; want++ {
		d := c.take(1)[0]
		if d.Receives != want {
			t.Fatalf("receive %d was counted as %d", want, d.Receives)
		}
		testkit.Must(t, d.Release(t.Context(), transport.History{}))
	}
	testkit.Must(t, s.server.Delete(s.name, s.name+".dlq", s.name+".suspect"))
}

func TestIdleQueueIsQuietInTheBrokersLog(t *testing.T) {
	s := sharedSite(t)
	c := s.openAt(s.user("", "", ".*"), 1, transport.Options{})
	for range 10 {
		_, err := c.NextIsolated(t.Context())
		testkit.Must(t, err)
	}
	testkit.Eventually(t, "the first look is logged", func() bool { return strings.Contains(s.server.Log(), s.name+".suspect") })
	if n := strings.Count(s.server.Log(), s.name+".suspect"); n > 1 {
		t.Fatalf("the broker logged the missing queue %d times", n)
	}
}
