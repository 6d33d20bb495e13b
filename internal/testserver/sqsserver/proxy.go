package sqsserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const contentType = "application/x-amz-json-1.0"

// call is one request in the AWS JSON protocol.
type call struct {
	entry
	QueueURL        string `json:"QueueUrl"`
	QueueName       string
	Attributes      map[string]string
	WaitTimeSeconds int
	Entries         []entry

	request *http.Request
	body    []byte
	action  Action
	batch   bool
}

type reply struct {
	status     int
	queryError string
	body       []byte
	empty      bool // a receive found nothing
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	c := &call{request: r}
	name, batch := strings.CutSuffix(strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), "Batch")
	c.action, c.batch = Action(name), batch
	var err error
	if c.body, err = readBody(r.Body, r.ContentLength); err == nil {
		err = json.Unmarshal(c.body, c)
	}
	if err != nil {
		invalid(err.Error()).reply().write(w)
		return
	}
	s.queue(cmp.Or(c.QueueName, nameOf(c.QueueURL))).answer(c).write(w)
}

// answer takes a call through rights, limits and faults, to the look-alike and back.
func (q *Queue) answer(c *call) reply {
	latency, denied := q.enter(c)
	defer q.leave(c)
	time.Sleep(latency / 2)
	defer time.Sleep(latency / 2)

	if denied {
		return (&refusal{
			Code: "AccessDenied", Message: "User is not authorized to perform: sqs:" + string(c.action),
			SenderFault: true, status: http.StatusForbidden,
		}).reply()
	}
	if refused := checkCall(c); refused != nil {
		return refused.reply()
	}
	if refused := q.spoilRequest(c); refused != nil {
		return refused.reply()
	}
	var r reply
	switch c.action {
	case Receive:
		r = q.receive(c)
	case Send, Delete, ChangeVisibility:
		r = q.applyEntries(c)
	default:
		r = q.server.forward(c)
		q.noteVisibility(c, r)
	}
	if !r.empty {
		q.spoilReply(c, &r)
	}
	return r
}

func (q *Queue) enter(c *call) (latency time.Duration, denied bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stats.Requests[c.action]++
	if c.action == Receive {
		q.stats.Polls++
		q.stats.MostPolls = max(q.stats.MostPolls, q.stats.Polls)
	}
	return q.latency, slices.Contains(q.denied, c.action)
}

func (q *Queue) leave(c *call) {
	if c.action == Receive {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.stats.Polls--
	}
}

func (q *Queue) noteVisibility(c *call, r reply) {
	if seconds, err := strconv.Atoi(c.Attributes["VisibilityTimeout"]); err == nil && r.status == http.StatusOK {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.visibility = time.Duration(seconds) * time.Second
	}
}

func (q *Queue) spoilRequest(c *call) *refusal {
	if q.strike(Throttle, c.action) != nil {
		return refuse("RequestThrottled", "Request is throttled.")
	}
	if q.strike(ServerError, c.action) != nil {
		return internalError()
	}
	if q.strike(Hang, c.action) != nil {
		select {
		case <-c.request.Context().Done():
		case <-q.server.stopping:
		}
		panic(http.ErrAbortHandler)
	}
	if fault := q.strike(HoldRequest, c.action); fault != nil {
		fault.hold()
	}
	return nil
}

func (q *Queue) spoilReply(c *call, r *reply) {
	if fault := q.strike(HoldReply, c.action); fault != nil {
		fault.hold()
	}
	if q.strike(LoseReply, c.action) != nil {
		panic(http.ErrAbortHandler)
	}
	if c.action == Receive && q.strike(CorruptReply, c.action) != nil {
		r.body = bytes.Replace(r.body, []byte(`"MD5OfBody":"`), []byte(`"MD5OfBody":"0`), 1)
	}
}

// receive waits out a long poll. fauxqs ends one early whenever another poll takes a message.
func (q *Queue) receive(c *call) reply {
	end := time.Now().Add(time.Duration(c.WaitTimeSeconds) * time.Second)
	for {
		r := q.server.forward(c)
		var found struct{ Messages []entry }
		if r.status != http.StatusOK || json.Unmarshal(r.body, &found) != nil {
			return r
		}
		q.grant(c, found.Messages)
		r.empty = len(found.Messages) == 0
		left := time.Until(end)
		if !r.empty || left < 50*time.Millisecond || c.request.Context().Err() != nil {
			return r
		}
		c.body = edit(c.body, "WaitTimeSeconds", func(float64) float64 { return left.Seconds() })
	}
}

// applyEntries forwards the entries that pass, and reports the others as failed.
func (q *Queue) applyEntries(c *call) reply {
	if !c.batch {
		if refused := q.checkEntry(c, c.entry, true); refused != nil {
			return refused.reply()
		}
		return q.server.forward(c)
	}
	var failed []*refusal
	var passed []int
	for i, e := range c.Entries {
		if refused := q.checkEntry(c, e, i == 0); refused != nil {
			refused.ID = e.ID
			failed = append(failed, refused)
		} else {
			passed = append(passed, i)
		}
	}
	if len(failed) == 0 {
		return q.server.forward(c)
	}
	r := reply{status: http.StatusOK, body: []byte(`{"Successful":[]}`)}
	if len(passed) > 0 {
		c.body = edit(c.body, "Entries", func(all []json.RawMessage) (kept []json.RawMessage) {
			for _, i := range passed {
				kept = append(kept, all[i])
			}
			return kept
		})
		r = q.server.forward(c)
	}
	r.body = edit(r.body, "Failed", func(upstream []*refusal) []*refusal { return append(upstream, failed...) })
	return r
}

func (q *Queue) checkEntry(c *call, e entry, first bool) *refusal {
	if first && c.batch && q.strike(FailEntry, c.action) != nil {
		return internalError()
	}
	if c.action == Send {
		return checkMessage(e)
	}
	if first && q.strike(ExpireHandle, c.action) != nil {
		q.expire(c.QueueURL, e.ReceiptHandle)
	}
	return q.settle(c.action, e)
}

// forward outlives the caller, as a request that has reached SQS does.
func (s *Server) forward(c *call) reply {
	request, err := http.NewRequest(http.MethodPost, s.upstream, bytes.NewReader(c.body))
	if err != nil {
		return internalError().reply()
	}
	request.Host, request.Header = c.request.Host, c.request.Header
	response, err := s.pool.Do(request)
	if err != nil {
		return internalError().reply()
	}
	defer response.Body.Close()
	body, err := readBody(response.Body, response.ContentLength)
	if err != nil {
		return internalError().reply()
	}
	return reply{status: response.StatusCode, queryError: response.Header.Get("X-Amzn-Query-Error"), body: body}
}

func (r *refusal) reply() reply {
	body, _ := json.Marshal(map[string]string{
		"__type":  "com.amazonaws.sqs#" + strings.TrimPrefix(r.Code, "AWS.SimpleQueueService."),
		"message": r.Message,
	})
	fault := ";Receiver"
	if r.SenderFault {
		fault = ";Sender"
	}
	return reply{status: r.status, queryError: r.Code + fault, body: body}
}

func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(r.body)))
	if r.queryError != "" {
		w.Header().Set("X-Amzn-Query-Error", r.queryError)
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body) // the caller may have gone
}

func readBody(r io.Reader, length int64) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(length, 0), maxBytes)+bytes.MinRead))
	_, err := body.ReadFrom(r)
	return body.Bytes(), err
}

// edit changes one field of a JSON object. Anything else comes back as it is.
func edit[T any](object []byte, field string, change func(T) T) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil {
		return object
	}
	var value T
	_ = json.Unmarshal(fields[field], &value) // a missing field reads as zero
	fields[field], _ = json.Marshal(change(value))
	edited, _ := json.Marshal(fields)
	return edited
}
