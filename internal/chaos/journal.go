package chaos

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

type kind string

const (
	started   kind = "started"
	succeeded kind = "succeeded"
	failed    kind = "failed"
	cancelled kind = "cancelled"
	recorded  kind = "recorded" // the store confirmed the ID as done
)

// event is one line of a worker's journal.
type event struct {
	kind         kind
	at           time.Time
	consumer, id string
	run, attempt int
}

// journal is a worker's record of what it did. Nothing is buffered, so what
// has been noted survives kill -9.
type journal struct{ file *os.File }

func (j journal) note(events ...event) {
	now := time.Now().UnixNano()
	var lines []byte
	for _, e := range events {
		lines = fmt.Appendln(lines, e.kind, now, e.consumer, e.id, e.run, e.attempt)
	}
	if _, err := j.file.Write(lines); err != nil {
		fatal(err)
	}
}

// readJournal returns one consumer's events. It leaves out a last line that was cut short.
func readJournal(path, consumer string) ([]event, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var events []event
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		fields := strings.Fields(line)
		if len(fields) != 6 {
			return nil, fmt.Errorf("%s: malformed line %q", path, line)
		}
		if fields[2] != consumer {
			continue
		}
		nanos, _ := strconv.ParseInt(fields[1], 10, 64)
		run, _ := strconv.Atoi(fields[4])
		attempt, _ := strconv.Atoi(fields[5])
		events = append(events, event{kind(fields[0]), time.Unix(0, nanos), consumer, fields[3], run, attempt})
	}
	return events, nil
}
