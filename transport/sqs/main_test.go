package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"go.uber.org/goleak"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/sqsserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/sqs"
)

// cloud is a client for the service that TEST_SQS_URL names, or nil.
var cloud *awssqs.Client

func TestMain(m *testing.M) {
	// This comes first, because the shared server replaces the credentials in the environment.
	if raw := os.Getenv("TEST_SQS_URL"); raw != "" {
		var err error
		if cloud, err = cloudClient(raw); err != nil {
			fmt.Fprintln(os.Stderr, "TEST_SQS_URL:", err)
			os.Exit(1)
		}
	}
	code := m.Run()
	sqsserver.StopShared()
	if code == 0 && cloud == nil {
		if err := goleak.Find(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

func cloudClient(raw string) (*awssqs.Client, error) {
	u, err := url.Parse(raw)
	if err != nil {
		return nil, errors.New("write sqs://REGION[?endpoint=URL]")
	}
	cfg, err := config.LoadDefaultConfig(context.Background(), config.WithRegion(u.Host), config.WithBaseEndpoint(u.Query().Get("endpoint")))
	return awssqs.NewFromConfig(cfg), err
}

// fullQueue is all that an SQS queue offers.
type fullQueue interface {
	transport.Queue
	transport.Measurer
	transport.Sender
	transport.Sweeper
}

func newQueue(t *testing.T, spec sqsserver.Spec) *sqsserver.Queue {
	t.Helper()
	return sqsserver.Shared(t).TestQueue(t, spec)
}

func tryOpen(t *testing.T, opts transport.Options) (fullQueue, error) {
	t.Helper()
	q, err := must(transport.FromURL(sqsserver.Shared(t).BrokerURL()))(t).Open(t.Context(), opts)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { testkit.Must(t, q.Close(context.Background())) })
	return q.(fullQueue), nil
}

func open(t *testing.T, remote *sqsserver.Queue) fullQueue {
	t.Helper()
	return must(tryOpen(t, transport.Options{Queue: remote.URL}))(t)
}

// fill sends n messages with the IDs m0, m1 and so on, spread over the groups g0, g1 and so on.
func fill(t *testing.T, remote *sqsserver.Queue, n, groups int) {
	t.Helper()
	testkit.Must(t, remote.Fill(n, func(i int) transport.Message {
		return transport.Message{ID: fmt.Sprint("m", i), Body: fmt.Append(nil, "body ", i), Group: fmt.Sprint("g", i%groups)}
	}))
}

func receive(t *testing.T, q transport.Queue, n int) (all []*transport.Delivery) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for len(all) < n {
		all = append(all, must(q.Receive(ctx, n-len(all)))(t)...)
	}
	return all
}

// hold returns a queue of n messages, all received.
func hold(t *testing.T, spec sqsserver.Spec, n int) (*sqsserver.Queue, fullQueue, []*transport.Delivery) {
	t.Helper()
	remote := newQueue(t, spec)
	fill(t, remote, n, 1)
	q := open(t, remote)
	held := receive(t, q, n)
	remote.ResetStats()
	return remote, q, held
}

// together makes one call for each delivery, all at once.
func together(deliveries []*transport.Delivery, call func(*transport.Delivery) error) []error {
	errs := make([]error, len(deliveries))
	var calls sync.WaitGroup
	for i, d := range deliveries {
		calls.Go(func() { errs[i] = call(d) })
	}
	calls.Wait()
	return errs
}

// spy keeps the last request of one type that a broker made.
type spy[Input any] struct{ last *Input }

func (s *spy[Input]) on(client *awssqs.Client) transport.Broker {
	return sqs.New(awssqs.New(client.Options(), func(o *awssqs.Options) { o.Interceptors.AddBeforeExecution(s) }))
}

func (s *spy[Input]) BeforeExecution(_ context.Context, call *smithyhttp.InterceptorContext) error {
	if input, ok := call.Input.(*Input); ok {
		s.last = input
	}
	return nil
}

func wantCount(t *testing.T, remote *sqsserver.Queue, want int) {
	t.Helper()
	if got := must(remote.Count())(t); got != want {
		t.Fatalf("queue %s has %d messages, want %d", remote.Name, got, want)
	}
}

// wantError checks that err is target and has all the words.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		testkit.Must(t, err)
		return value
	}
}
