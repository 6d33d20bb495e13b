package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/drover/drover/internal/ops"
)

const (
	clearLine   = "\r\x1b[K"
	clearScreen = "\x1b[H\x1b[2J"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (a *app) notef(format string, args ...any) { fmt.Fprintf(a.errOut, format+"\n", args...) }

func (a *app) notes(tally ops.Tally) {
	for _, note := range tally.Notes() {
		a.notef("%s", note)
	}
}

// print writes result as JSON, or else what text lays out. Tabs there make columns.
func (a *app) print(result any, text func(w io.Writer)) error {
	if a.json {
		return ops.WriteJSON(a.out, result)
	}
	return columns(a.out, text)
}

func columns(out io.Writer, text func(w io.Writer)) error {
	buffer := bufio.NewWriter(out) // it keeps the first error
	table := tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)
	text(table)
	_ = table.Flush()
	return buffer.Flush()
}

// input returns the standard input, with reads that end when ctx does.
func (a *app) input(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, a.in)
		w.CloseWithError(err)
	}()
	return r
}

// confirm asks a question, to which only a yes is a yes.
func (a *app) confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(a.errOut, "%s [y/N] ", question)
	answer, err := bufio.NewReader(a.input(ctx)).ReadString('\n')
	if err != nil {
		a.notef("")
		return false
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// progress is a bar on a terminal, and a line now and then anywhere else.
type progress struct {
	out          io.Writer
	bar          bool
	verb         string
	n, total     ops.Count
	began, drawn time.Time
}

func (a *app) progress(verb string, total ops.Count) *progress {
	now := time.Now()
	return &progress{out: a.errOut, bar: a.isTerminal(a.errOut), verb: verb, total: total, began: now, drawn: now}
}

func (p *progress) step() {
	const width = 24
	p.n++
	if since := time.Since(p.drawn); since < 100*time.Millisecond || !p.bar && since < 10*time.Second {
		return
	}
	p.drawn = time.Now()
	count, bar := p.n.String(), ""
	if p.n <= p.total {
		filled := int(width * p.n / p.total)
		count, bar = count+" of "+p.total.String(), "["+strings.Repeat("#", filled)+strings.Repeat("-", width-filled)+"] "
	}
	speed := perSecond(float64(p.n) / p.drawn.Sub(p.began).Seconds())
	if p.bar {
		fmt.Fprintf(p.out, "%s%s %s%s, %s", clearLine, p.verb, bar, count, speed)
	} else {
		fmt.Fprintf(p.out, "%s %s, %s\n", p.verb, count, speed)
	}
}

func (p *progress) end() {
	if p.bar {
		fmt.Fprint(p.out, clearLine)
	}
}

func perSecond(rate float64) string {
	if rate < 100 {
		return fmt.Sprintf("%.3g/s", rate)
	}
	return ops.Count(min(rate+0.5, 1e18)).String() + "/s"
}
