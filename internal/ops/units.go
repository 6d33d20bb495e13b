package ops

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Count is a number of messages, or transport.Unknown.
type Count int

// Known reports whether the broker gave the count.
func (n Count) Known() bool { return n >= 0 }

func (n Count) String() string {
	if !n.Known() {
		return "unknown"
	}
	return humanize.Comma(int64(n))
}

// Of returns the count and its noun, such as "1,200 dead letters".
func (n Count) Of(noun string) string {
	return n.String() + " " + english.PluralWord(int(n), noun, "")
}

// MarshalJSON writes an unknown count as null.
func (n Count) MarshalJSON() ([]byte, error) {
	if !n.Known() {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(n), 10), nil
}

// Ago says how long ago t was, in one unit. The zero time is unknown.
func Ago(t time.Time) string {
	switch d := max(0, time.Since(t)); {
	case t.IsZero():
		return "unknown"
	case d < time.Minute:
		return fmt.Sprintf("%ds ago", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh ago", d/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", d/(24*time.Hour))
	}
}

// Duration writes d as a config file would.
func Duration(d time.Duration) string {
	if d >= time.Minute {
		d = d.Round(time.Second)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Millisecond).String())
}
