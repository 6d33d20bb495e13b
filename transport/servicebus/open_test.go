package servicebus

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

func TestNamespaceURL(t *testing.T) {
	for url, want := range map[string]string{
		"servicebus://shop": "shop.servicebus.windows.net",
		"ServiceBus://shop.servicebus.usgovcloudapi.net/": "shop.servicebus.usgovcloudapi.net",
		"servicebus://":                 "",
		"servicebus://user:secret@shop": "",
		"servicebus://shop/orders":      "",
		"servicebus://shop?key=secret":  "",
	} {
		got, err := parseNamespace(url)
		if got != want || (err != nil) != (want == "") || err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestBadConnectionStringKeepsItsKey(t *testing.T) {
	for _, text := range []string{
		"Endpoint=sb://shop;SharedAccessKey=secret",
		"Endpoint=sb://shop;SharedAccessKeyName=a;secret",
		"Endpoint=sb://;SharedAccessKeyName=a;SharedAccessKey=secret",
		"Endpoint=sb://a:secret@shop;SharedAccessKeyName=a;SharedAccessKey=secret",
		"Endpoint=sb://shop;SharedAccessKeyName=a;UseDevelopmentEmulator=true SharedAccessKey=secret",
	} {
		if _, err := transport.FromURL(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave the error %v", text, err)
		}
	}
}

func TestSetupMistakesNameTheirRemedy(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	topic, err := r.server.NewTopic(busserver.Spec{}, "ours")
	testkit.Must(t, err)
	url := r.server.URL()
	for _, c := range []struct {
		url    string
		opts   transport.Options
		remedy string
	}{
		{strings.Replace(url, "test-key", "secret", 1), transport.Options{Queue: r.name}, "check the key"},
		{busserver.ConnectionString(r.server.Addr(), busserver.SendOnly), transport.Options{Queue: r.name}, "Listen right"},
		{url, transport.Options{Queue: "missing"}, "create: true"},
		{url, transport.Options{Queue: "missing", Create: true, Passive: true}, "does not exist"},
		{r.server.ListenURL(), transport.Options{Queue: "missing", Create: true}, "Manage right"},
		{url, transport.Options{Queue: "missing/subscriptions/ours", Create: true}, "its topic"},
		{url, transport.Options{Queue: topic}, "TOPIC/subscriptions/NAME"},
		{url, transport.Options{Queue: r.name + "/$DeadLetterQueue"}, "TOPIC/subscriptions/NAME"},
		{url, transport.Options{Queue: r.name, Exclusive: true}, "`order.scope: process`"},
		{url, transport.Options{Queue: r.name, DeadLetter: "missing"}, "does not exist"},
		{url, transport.Options{Queue: r.name, DeadLetter: r.name}, "another queue"},
	} {
		_, err := newBroker(t, c.url).Open(r.ctx, c.opts)
		testkit.Mentions(t, err, c.remedy)
		if !errors.Is(err, transport.ErrSetup) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v gave %v, want ErrSetup without the key", c.opts, err)
		}
	}
}

func TestOutagesAtOpenAreNotSetup(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	refusing, proxy := r.proxy()
	proxy.Refuse(true)
	testkit.Must(t, r.server.Throttle(r.name, 1))
	for _, b := range []*Broker{refusing, newBroker(t, r.server.URL())} {
		if _, err := b.Open(r.ctx, transport.Options{Queue: r.name}); err == nil || errors.Is(err, transport.ErrSetup) {
			t.Errorf("Open gave %v, want an outage", err)
		}
	}
}

// The identity is stored in idempotency records, so it may never change.
func TestInfo(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{MaxDeliveries: 4})
	want := "servicebus/127.0.0.1/" + r.name
	r.name = strings.ToUpper(r.name)
	proxied, _ := r.proxy()
	for _, q := range []*queue{r.open(), r.openWith(proxied, transport.Options{})} {
		info := q.Info()
		if info.Identity != want || info.System != "azure.servicebus" || info.ReceiveLimit != 4 ||
			info.Retry != transport.RetryByCopy || info.Grouped || len(info.Warnings) > 0 {
			t.Errorf("Info is %+v", info)
		}
	}
}

func TestListenOnly(t *testing.T) {
	t.Parallel()
	for _, sessions := range []bool{false, true} {
		r := newRig(t, busserver.Spec{Sessions: sessions, MaxDeliveries: 4})
		q := r.openWith(newBroker(t, r.server.ListenURL()), transport.Options{})
		info := q.Info()
		if info.Retry != transport.RetryUnsupported || info.Grouped != sessions || info.ReceiveLimit != 10 ||
			len(info.Warnings) != 1 || strings.Contains(info.Warnings[0], "Send right") == sessions {
			t.Errorf("Info is %+v", info)
		}
		if depth, err := q.Depth(r.ctx); depth != transport.UnknownDepth() || err != nil {
			t.Errorf("Depth is %+v, %v", depth, err)
		}

		r.send("group", "a")
		d, h := r.expect(q, "a"), transport.History{Failures: 2}
		if err := d.Retry(r.ctx, time.Second, h); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("Retry gave %v", err)
		}
		testkit.Must(t, d.Release(r.ctx, h))
		if d = r.expect(q, "a"); d.History != h {
			t.Errorf("History is %v after a Release with %v", d.History, h)
		}
		testkit.Must(t, d.DeadLetter(r.ctx, transport.Failure{Reason: "exhausted"}))
		err := q.Sweep(r.ctx, transport.Sweep{Action: transport.Redrive, Choose: all})
		if !errors.Is(err, errors.ErrUnsupported) || len(r.letters(q)) != 1 {
			t.Errorf("a redrive without the Send right gave %v and left %v", err, r.letters(q))
		}
	}
}

func TestDepth(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	b, proxy := r.proxy()
	q := r.openWith(b, transport.Options{})
	r.send("", "a", "b", "c", "d")
	held := r.take(q, 3)
	testkit.Must(t, held[0].Retry(r.ctx, time.Hour, transport.History{}))
	testkit.Must(t, held[1].DeadLetter(r.ctx, transport.Failure{Reason: "permanent"}))
	want := transport.Depth{Ready: 2, InFlight: transport.Unknown, Delayed: 1, Dead: 1}
	if got, err := q.Depth(r.ctx); got != want || err != nil {
		t.Errorf("Depth is %+v, %v; want %+v", got, err, want)
	}
	proxy.Refuse(true)
	if got, err := q.Depth(r.ctx); got != transport.UnknownDepth() || err != nil {
		t.Errorf("Depth is %+v, %v with the admin API out of reach", got, err)
	}
}

type fakeCredential struct{ err error }

func (c fakeCredential) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: busserver.Token(busserver.Manage), ExpiresOn: time.Now().Add(time.Hour)}, c.err
}

func TestEntraID(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{MaxDeliveries: 4})
	signIn := func(err error) *Broker {
		// The test server has no TLS, and this hook is the SDK's only way round it.
		messaging, management := clientOptions(), adminOptions()
		messaging.NewWebSocketConn = func(ctx context.Context, _ azservicebus.NewWebSocketConnArgs) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", r.server.Addr())
		}
		management.PerCallPolicies = []policy.Policy{plainHTTP{}}
		b, err := fromCredential(r.server.Addr(), fakeCredential{err}, messaging, management)
		testkit.Must(t, err)
		return b
	}
	q := r.openWith(signIn(nil), transport.Options{})
	r.send("", "a")
	testkit.Must(t, r.expect(q, "a").Ack(r.ctx))
	if limit := q.Info().ReceiveLimit; limit != 4 {
		t.Errorf("ReceiveLimit is %d, so the admin API refused the token", limit)
	}

	answered := func(status int) error {
		return &azidentity.AuthenticationFailedError{RawResponse: &http.Response{StatusCode: status, Body: http.NoBody}}
	}
	for cause, setup := range map[error]bool{
		errors.New("no identity"):               true,
		answered(http.StatusUnauthorized):       true,
		answered(http.StatusServiceUnavailable): false,
	} {
		_, err := signIn(cause).Open(r.ctx, transport.Options{Queue: r.name})
		if err == nil || errors.Is(err, transport.ErrSetup) != setup {
			t.Errorf("Open gave %v; want ErrSetup to be %t", err, setup)
		}
	}
}

func TestOwnClientRecoversAndStaysOpen(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	client, err := azservicebus.NewClientFromConnectionString(r.server.URL(), clientOptions())
	testkit.Must(t, err)
	t.Cleanup(func() { hangUp(client) })
	b := &Broker{Namespace: r.server.Addr(), Client: client}
	for _, id := range []string{"a", "b"} {
		q := r.openWith(b, transport.Options{})
		testkit.Must(t, r.server.DropConnections(r.name))
		r.send("", id)
		testkit.Must(t, r.expect(q, id).Ack(r.ctx))
		testkit.Must(t, q.Close(r.ctx))
	}
	testkit.Eventually(t, "the links to close", func() bool { return r.counts().Links == 0 })
	if _, err := b.Open(r.ctx, transport.Options{Queue: testserver.Name(), Create: true}); !errors.Is(err, transport.ErrSetup) {
		t.Errorf("Create with no admin client gave %v", err)
	}
}
