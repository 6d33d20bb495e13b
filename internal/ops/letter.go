package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cespare/xxhash/v2"

	"github.com/drover/drover/transport"
)

const (
	refPrefix = "ref:"
	// maxLabel is the longest ID that is shown whole in a list.
	maxLabel = 64
)

// Letter is a dead letter.
type Letter struct{ transport.DeadLetter }

// fingerprint tells letters apart, also those with no ID or the same one. It
// leaves out headers, which a broker may add to at each look.
func (l Letter) fingerprint() uint64 {
	hash := xxhash.New()
	fmt.Fprintf(hash, "%q %q %q %q %d ", l.ID, l.Group, l.Failure.Reason, l.Failure.Error, l.Failure.Time.UnixMicro())
	_, _ = hash.Write(l.Body) // never fails
	return hash.Sum64()
}

// Ref names this one letter in [Filter.IDs], whatever its ID.
func (l Letter) Ref() string { return fmt.Sprintf("%s%016x", refPrefix, l.fingerprint()) }

// Label is the letter's ID, or its Ref if the ID is missing or could not be typed.
func (l Letter) Label() string {
	if l.ID == "" || len(l.ID) > maxLabel || Line(l.ID) != l.ID || strings.TrimSpace(l.ID) != l.ID {
		return l.Ref()
	}
	return l.ID
}

// Reason is why the letter died, or "unknown" if nothing recorded that.
func (l Letter) Reason() string { return cmp.Or(l.Failure.Reason, "unknown") }

// cause returns the letter's error as a pattern, and a short name for the
// letters that share that and its reason.
func (l Letter) cause() (name, pattern string) {
	pattern = mask(l.Failure.Error)
	return fmt.Sprintf("%08x", xxhash.Sum64String(l.Reason()+"\x00"+pattern)>>32), pattern
}

// mask replaces each word that has a digit, so that errors which differ only in
// an ID, an amount or a port are alike. It leaves status codes.
func mask(text string) string {
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' || r == '_' }
	var out strings.Builder
	for previous := ""; text != ""; {
		rest := strings.TrimLeftFunc(text, inWord)
		word := text[:len(text)-len(rest)]
		text = strings.TrimLeftFunc(rest, func(r rune) bool { return !inWord(r) })
		status := len(word) <= 5 && slices.Contains([]string{"http", "status", "statuscode", "code", "sqlstate"}, strings.ToLower(previous))
		previous = word
		if !status && strings.ContainsAny(word, "0123456789") {
			word = "#"
		}
		out.WriteString(word)
		out.WriteString(rest[:len(rest)-len(text)])
	}
	return out.String()
}

// Filter chooses the letters that meet every condition that is set.
type Filter struct {
	// IDs holds IDs and refs, of which a letter must have one.
	IDs []string
	// Reason is the whole reason, and Error a part of the error, in any case.
	Reason, Error string
	// Cause is the name of a [Cause].
	Cause string
	// OlderThan and NewerThan bound the time since a letter died. A letter with
	// no such time meets neither.
	OlderThan, NewerThan time.Duration
	// Limit stops at that many letters.
	Limit int
}

// Narrows reports whether any condition is set. A limit is none.
func (f Filter) Narrows() bool {
	return len(f.IDs) > 0 || f.Reason != "" || f.Error != "" || f.Cause != "" || f.byAge()
}

func (f Filter) byAge() bool { return f.OlderThan > 0 || f.NewerThan > 0 }

// matcher measures ages from now, so that a long pass takes the same view throughout.
func (f Filter) matcher(now time.Time) func(Letter) bool {
	part := strings.ToLower(f.Error)
	ids, byRef := map[string]bool{}, false
	for _, id := range f.IDs {
		ids[id], byRef = true, byRef || strings.HasPrefix(id, refPrefix)
	}
	return func(l Letter) bool {
		switch age := now.Sub(l.Failure.Time); {
		case len(ids) > 0 && !ids[l.ID] && (!byRef || !ids[l.Ref()]),
			f.Reason != "" && !strings.EqualFold(f.Reason, l.Reason()),
			part != "" && !strings.Contains(strings.ToLower(l.Failure.Error), part),
			f.byAge() && l.Failure.Time.IsZero(),
			f.OlderThan > 0 && age < f.OlderThan,
			f.NewerThan > 0 && age > f.NewerThan:
			return false
		case f.Cause != "":
			name, _ := l.cause()
			return name == f.Cause
		}
		return true
	}
}
