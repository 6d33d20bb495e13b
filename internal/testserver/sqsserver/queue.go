package sqsserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
)

// Spec describes a new queue.
type Spec struct {
	// Lease is the visibility timeout, in whole seconds. Default 30s.
	Lease time.Duration
	// FIFO makes it, and its dead-letter queue, FIFO.
	FIFO bool
	// MaxReceiveCount goes into the RedrivePolicy. Default 100.
	MaxReceiveCount int
	// NoDeadLetter leaves out the dead-letter queue and the RedrivePolicy.
	NoDeadLetter bool
}

// Queue is the proxy's view of one queue. Send, Fill and Count go round the
// proxy, so they meet no faults and add nothing to Stats.
type Queue struct {
	Name, URL  string
	DeadLetter *Queue

	server *Server

	mu         sync.Mutex
	visibility time.Duration
	leases     map[string]lease // by receipt handle
	pruned     time.Time
	stats      Stats
	latency    time.Duration
	denied     []Action
	faults     []*injected
}

// Stats is what the proxy has seen of a queue.
type Stats struct {
	// Requests counts calls by action. A batch counts once.
	Requests map[Action]int
	// Polls counts the receives under way, and MostPolls is its peak.
	Polls, MostPolls int
	// Held counts the messages received and still hidden, and MostHeld is its peak.
	Held, MostHeld int
}

// Total counts the requests of every action.
func (s Stats) Total() (n int) {
	for _, count := range s.Requests {
		n += count
	}
	return n
}

// queue returns the proxy's view of the named queue, which need not exist.
func (s *Server) queue(name string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues[name] == nil {
		s.queues[name] = &Queue{
			Name: name, server: s, visibility: 30 * time.Second,
			leases: map[string]lease{}, stats: Stats{Requests: map[Action]int{}},
		}
	}
	return s.queues[name]
}

// NewQueue makes an empty queue under a fresh name.
func (s *Server) NewQueue(spec Spec) (*Queue, error) {
	name := testserver.Name()
	url, deadURL, err := CreateQueue(s.client, name, spec)
	if err != nil {
		return nil, err
	}
	q := s.adopt(url)
	if deadURL != "" {
		q.DeadLetter = s.adopt(deadURL)
	}
	return q, nil
}

// TestQueue is [Server.NewQueue] for a test, whose end deletes the queue.
func (s *Server) TestQueue(t testing.TB, spec Spec) *Queue {
	t.Helper()
	q, err := s.NewQueue(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(q.Delete)
	return q
}

func (s *Server) adopt(url string) *Queue {
	q := s.queue(nameOf(url))
	q.URL = url
	q.ResetStats()
	return q
}

// CreateQueue makes a queue through any client, and returns its URL and that
// of its dead-letter queue. A FIFO queue's name gains ".fifo".
func CreateQueue(client *sqs.Client, name string, spec Spec) (url, deadURL string, err error) {
	ctx := context.Background()
	create := func(name string, attributes map[string]string) (string, error) {
		if spec.FIFO {
			name += ".fifo"
			attributes["FifoQueue"] = "true"
		}
		out, err := client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
		if err != nil {
			return "", err
		}
		return *out.QueueUrl, nil
	}
	attributes := map[string]string{"VisibilityTimeout": strconv.Itoa(int(cmp.Or(spec.Lease, 30*time.Second).Seconds()))}
	if !spec.NoDeadLetter {
		if deadURL, err = create(name+"-dlq", map[string]string{"MessageRetentionPeriod": "1209600"}); err != nil {
			return "", "", err
		}
		dead, err := readAttributes(client, deadURL)
		if err != nil {
			return "", "", err
		}
		attributes["RedrivePolicy"] = fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`,
			dead["QueueArn"], cmp.Or(spec.MaxReceiveCount, 100))
	}
	url, err = create(name, attributes)
	return url, deadURL, err
}

func readAttributes(client *sqs.Client, url string) (map[string]string, error) {
	out, err := client.GetQueueAttributes(context.Background(), &sqs.GetQueueAttributesInput{
		QueueUrl: &url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		return nil, err
	}
	return out.Attributes, nil
}

// Delete removes the queue and its dead-letter queue, if they still exist.
func (q *Queue) Delete() {
	_, _ = q.server.direct.DeleteQueue(context.Background(), &sqs.DeleteQueueInput{QueueUrl: &q.URL})
	if q.DeadLetter != nil {
		q.DeadLetter.Delete()
	}
}

// Send adds messages in bulk, in order if the queue is FIFO.
func (q *Queue) Send(messages ...transport.Message) error {
	return q.Fill(len(messages), func(i int) transport.Message { return messages[i] })
}

// Fill is Send for n messages that are made as they are needed.
func (q *Queue) Fill(n int, message func(i int) transport.Message) error {
	senders, ctx := errgroup.WithContext(context.Background())
	if q.fifo() {
		senders.SetLimit(1)
	} else {
		senders.SetLimit(8)
	}
	var batch []types.SendMessageBatchRequestEntry
	size := 0
	flush := func() {
		input := &sqs.SendMessageBatchInput{QueueUrl: &q.URL, Entries: batch}
		batch, size = nil, 0
		senders.Go(func() error {
			out, err := q.server.direct.SendMessageBatch(ctx, input)
			if err == nil && len(out.Failed) > 0 {
				err = fmt.Errorf("send to %s: %s", q.Name, aws.ToString(out.Failed[0].Message))
			}
			return err
		})
	}
	for i := range n {
		m := message(i)
		// Half the limit leaves room for attributes.
		if len(batch) == maxBatch || len(batch) > 0 && size+len(m.Body) > maxBytes/2 {
			flush()
		}
		batch, size = append(batch, q.entry(i, m)), size+len(m.Body)
	}
	if len(batch) > 0 {
		flush()
	}
	return senders.Wait()
}

func (q *Queue) entry(i int, m transport.Message) types.SendMessageBatchRequestEntry {
	entry := types.SendMessageBatchRequestEntry{
		Id: aws.String(strconv.Itoa(i)), MessageBody: aws.String(string(m.Body)),
		MessageAttributes: map[string]types.MessageAttributeValue{},
	}
	set := func(name, value string) {
		entry.MessageAttributes[name] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: &value}
	}
	for name, value := range m.Headers {
		set(name, value)
	}
	if m.ID != "" {
		set(transport.HeaderID, m.ID)
	}
	if q.fifo() {
		entry.MessageGroupId, entry.MessageDeduplicationId = &m.Group, aws.String(rand.Text())
	}
	return entry
}

// Count returns how many messages the queue has, hidden or not.
func (q *Queue) Count() (int, error) {
	attributes, err := readAttributes(q.server.direct, q.URL)
	total := 0
	for name, value := range attributes {
		if n, err := strconv.Atoi(value); err == nil && strings.HasPrefix(name, "ApproximateNumberOfMessages") {
			total += n
		}
	}
	return total, err
}

// Stats returns the counts since the queue was made or they were reset.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.prune()
	stats := q.stats
	stats.Requests, stats.Held = maps.Clone(stats.Requests), len(q.leases)
	return stats
}

// ResetStats starts the counts and peaks afresh.
func (q *Queue) ResetStats() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stats = Stats{Requests: map[Action]int{}, Polls: q.stats.Polls, MostPolls: q.stats.Polls}
}

func (q *Queue) fifo() bool { return strings.HasSuffix(q.Name, ".fifo") }

func nameOf(url string) string { return url[strings.LastIndexByte(url, '/')+1:] }
