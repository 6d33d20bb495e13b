package transport

import (
	"strconv"
	"strings"
	"time"
)

// The headers that Drover writes, all as text. They are a stored format: see
// docs/formats.md.
const (
	// HeaderPrefix starts the name of every header that Drover writes.
	HeaderPrefix = "drover-"
	// HeaderID keeps a message's first ID where a copy must get a new one.
	HeaderID = "drover-id"
	// HeaderHistory holds an encoded [History].
	HeaderHistory = "drover-history"

	headerReason   = "drover-reason"
	headerError    = "drover-error"
	headerAttempts = "drover-attempts"
	headerQueue    = "drover-queue"
	headerTime     = "drover-time"
)

// History is what has happened to a message so far. A new or redriven message
// has the zero History.
type History struct {
	// Failures counts the attempts it has spent.
	Failures int
	// Losses counts the workers in a row that took it and never settled it.
	Losses int
	// DeferredAt is when it first failed without spending an attempt.
	DeferredAt time.Time
	// NotBefore is the earliest time for its next attempt.
	NotBefore time.Time
}

// String encodes h as the value of [HeaderHistory].
func (h History) String() string {
	return "failures=" + strconv.Itoa(h.Failures) +
		" losses=" + strconv.Itoa(h.Losses) +
		" deferred=" + formatMillis(h.DeferredAt) +
		" due=" + formatMillis(h.NotBefore)
}

// ParseHistory decodes the value of [HeaderHistory]. A field that is missing,
// unknown or malformed reads as zero, so no header can stop a message.
func ParseHistory(text string) History {
	var h History
	for field := range strings.FieldsSeq(text) {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "failures":
			h.Failures = parseCount(value)
		case "losses":
			h.Losses = parseCount(value)
		case "deferred":
			h.DeferredAt = parseMillis(value)
		case "due":
			h.NotBefore = parseMillis(value)
		}
	}
	return h
}

// Failure explains a dead letter.
type Failure struct {
	// Reason is a short code, such as "exhausted". For a message that the
	// broker itself dead-lettered, it is the broker's own.
	Reason string `json:"reason"`
	// Error is the last error: valid UTF-8, and at most 2,048 bytes.
	Error string `json:"error,omitempty"`
	// Attempts counts the handler runs that the message spent.
	Attempts int `json:"attempts"`
	// Queue is the name of the queue it came from.
	Queue string `json:"queue,omitempty"`
	// Time is when it was dead-lettered.
	Time time.Time `json:"time,omitzero"`
}

// Headers encodes f as headers for a dead letter.
func (f Failure) Headers() map[string]string {
	return map[string]string{
		headerReason:   f.Reason,
		headerError:    f.Error,
		headerAttempts: strconv.Itoa(f.Attempts),
		headerQueue:    f.Queue,
		headerTime:     f.Time.UTC().Format(time.RFC3339Nano),
	}
}

// ParseFailure decodes what [Failure.Headers] wrote. Reason is empty if
// Drover did not dead-letter the message.
func ParseFailure(header func(name string) string) Failure {
	at, _ := time.Parse(time.RFC3339Nano, header(headerTime))
	return Failure{
		Reason:   header(headerReason),
		Error:    header(headerError),
		Attempts: parseCount(header(headerAttempts)),
		Queue:    header(headerQueue),
		Time:     at,
	}
}

func parseCount(text string) int {
	n, err := strconv.ParseUint(text, 10, 30)
	if err != nil {
		return 0
	}
	return int(n)
}

func formatMillis(t time.Time) string {
	if t.IsZero() {
		return "0"
	}
	return strconv.FormatInt(t.UnixMilli(), 10)
}

func parseMillis(text string) time.Time {
	ms, err := strconv.ParseInt(text, 10, 64)
	if err != nil || ms <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
