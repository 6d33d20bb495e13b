package busserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
)

// Spec describes a queue, or a topic and its subscriptions. Zero values are
// Azure's defaults.
type Spec struct {
	// Lock is how long a message or session lock lasts.
	Lock time.Duration `json:"-"`
	// Sessions makes every message need a Group.
	Sessions bool `json:"sessions"`
	// DuplicateDetection drops any MessageID that was seen before.
	DuplicateDetection bool `json:"duplicateDetection"`
	// MaxDeliveries is the entity's MaxDeliveryCount.
	MaxDeliveries int `json:"maxDeliveries,omitzero"`
}

// Counts describe a queue or subscription.
type Counts struct {
	// Ready, Locked, Scheduled and Dead count messages. Each is in one of them.
	Ready, Locked, Scheduled, Dead int
	// Links counts attached receivers, and Sessions the sessions they have locked.
	Links, Sessions int
	// Completed, Released and Renewals are totals so far. Released counts what
	// the SDK handed back unseen.
	Completed, Released, Renewals int
}

// Left counts the messages that are neither completed nor dead.
func (c Counts) Left() int { return c.Ready + c.Locked + c.Scheduled }

// NewQueue makes a queue and returns its name.
func (s *Server) NewQueue(spec Spec) (string, error) {
	name := testserver.Name()
	return name, s.control("queue", command{Path: name, Spec: spec.encode()}, nil)
}

// NewTopic makes a topic and returns its name. Each subscription is then the
// queue TOPIC/subscriptions/NAME.
func (s *Server) NewTopic(spec Spec, subscriptions ...string) (string, error) {
	name := testserver.Name()
	return name, s.control("topic", command{Path: name, Spec: spec.encode(), Subscriptions: subscriptions}, nil)
}

// Delete removes a queue or topic.
func (s *Server) Delete(entity string) error { return s.control("delete", command{Path: entity}, nil) }

// Send quickly fills a queue, a topic, or the topic of a subscription.
func (s *Server) Send(entity string, messages ...transport.Message) error {
	for chunk := range slices.Chunk(messages, 1000) {
		if err := s.control("send", command{Path: entity, Messages: chunk}, nil); err != nil {
			return err
		}
	}
	return nil
}

// Counts returns the exact state of a queue or subscription.
func (s *Server) Counts(queue string) (Counts, error) {
	var counts Counts
	err := s.control("counts", command{Path: queue}, &counts)
	return counts, err
}

// Throttle refuses an entity's next sends, settlements, renewals and peeks as
// too busy, up to a number of operations. Zero ends it.
func (s *Server) Throttle(entity string, operations int) error {
	return s.control("throttle", command{Path: entity, Operations: operations}, nil)
}

// RefuseSends makes an entity refuse every message with an AMQP error condition.
func (s *Server) RefuseSends(entity, condition string) error {
	return s.control("refuseSends", command{Path: entity, Condition: condition}, nil)
}

// NumberAsPartition gives an empty queue the sequence numbers of a partitioned
// one's second partition. Nothing else about it changes.
func (s *Server) NumberAsPartition(queue string) error {
	return s.control("numberAsPartition", command{Path: queue}, nil)
}

// RevokeLocks makes a queue's message or session locks expire now. Their
// holders are not told.
func (s *Server) RevokeLocks(queue string) error {
	return s.control("revokeLocks", command{Path: queue}, nil)
}

// DropLinks detaches every link to an entity, and frees their locks.
func (s *Server) DropLinks(entity string) error {
	return s.control("dropLinks", command{Path: entity}, nil)
}

// DropConnections cuts every connection that has a link to an entity.
func (s *Server) DropConnections(entity string) error {
	return s.control("dropConnections", command{Path: entity}, nil)
}

// ForgetLinks stops serving a queue's receivers, which stay attached.
func (s *Server) ForgetLinks(queue string) error {
	return s.control("forgetLinks", command{Path: queue}, nil)
}

type command struct {
	Path          string              `json:"path"`
	Spec          encodedSpec         `json:"spec"`
	Subscriptions []string            `json:"subscriptions,omitempty"`
	Messages      []transport.Message `json:"messages,omitempty"`
	Operations    int                 `json:"operations"`
	Condition     string              `json:"condition,omitempty"`
}

type encodedSpec struct {
	Spec
	LockMillis int64 `json:"lock,omitzero"`
}

func (s Spec) encode() encodedSpec { return encodedSpec{s, s.Lock.Milliseconds()} }

var web = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func (s *Server) control(name string, c command, counts *Counts) error {
	request, err := json.Marshal(c)
	if err != nil {
		return err
	}
	response, err := web.Post("http://"+s.addr+"/$control/"+name, "application/json", bytes.NewReader(request))
	if err != nil {
		return fmt.Errorf("busserver: %w\n%s", err, s.process.Output())
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("busserver: %s %s: %s", name, c.Path, reply)
	case counts != nil:
		return json.Unmarshal(reply, counts)
	}
	return nil
}
