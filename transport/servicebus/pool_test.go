package servicebus

import (
	"slices"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/busserver"
	"github.com/drover/drover/transport"
)

func TestAFreedLinkServesWhileAnotherAttaches(t *testing.T) {
	t.Parallel()
	r := newRig(t, busserver.Spec{})
	b, proxy := r.proxy()
	pool := r.openWith(b, transport.Options{}).conn.pool
	only, err := pool.take(r.ctx)
	testkit.Must(t, err)
	proxy.Stall() // so no second link can be attached
	defer proxy.Cut()

	time.AfterFunc(100*time.Millisecond, func() { pool.put(only) })
	if got, err := pool.take(r.ctx); got != only {
		t.Errorf("took %p (%v), want the freed link", got, err)
	}
}

func TestWhichReceivesSuggestABacklog(t *testing.T) {
	for name, c := range map[string]struct {
		received, limit, size int
		want                  bool
	}{
		"full":             {10, 10, 100, true},
		"short":            {9, 10, 100, false},
		"empty":            {0, 10, 0, false},
		"one of one":       {1, 1, 100, false},
		"short, but heavy": {5, 40, 250 << 10, true},
		"one large body":   {1, 40, 250 << 10, false},
	} {
		messages := slices.Repeat([]*azservicebus.ReceivedMessage{{Body: make([]byte, c.size)}}, c.received)
		if got := leftMore(messages, c.limit); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
