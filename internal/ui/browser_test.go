package ui

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
)

// newBrowser starts Chromium. Only as root does chromedp turn its sandbox off.
func newBrowser(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("chromium is not on PATH")
	}
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
	)...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func TestInChromium(t *testing.T) {
	const nasty = "<img id=planted src=x onerror=\"document.title='ran'\"></pre></a>\x1b[2J\u202e"
	const shown = `<img id=planted src=x onerror="document.title='ran'"></pre></a>\x1b[2J\u202e`
	browser, s := newBrowser(t), newSite(t)
	s.Bury(transport.Message{ID: `"><i id=planted>`, Body: []byte(nasty), Headers: map[string]string{nasty: "\xff"}}, transport.Failure{Reason: nasty, Error: nasty})
	for _, id := range []string{"p-1", "p-2", "p-3"} {
		s.Bury(transport.Message{ID: id}, transport.Failure{Reason: "exhausted", Error: "charge " + id + ": timeout"})
	}
	follow := func(selector string) {
		t.Helper()
		_, err := chromedp.RunResponse(browser, chromedp.Click(chromedp.CSS(selector)))
		testkit.Must(t, err)
	}
	expect := func(selector, want string) {
		t.Helper()
		// One script finds and reads, since a live card may be replaced between two.
		text, err := chromedp.Run(browser, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).textContent", selector)))
		testkit.Must(t, err)
		planted, err := chromedp.Run(browser, chromedp.Evaluate[bool](`!!document.getElementById("planted")`))
		if testkit.Must(t, err); !strings.Contains(text, want) || planted {
			t.Errorf("%s reads %q, want %q; markup got through: %t", selector, text, want, planted)
		}
	}
	console := chromedp.Console(browser)

	testkit.Must(t, chromedp.Do(browser, chromedp.Navigate(s.url), chromedp.WaitReady(chromedp.CSS("[data-consumer=broken] .notice"))))
	expect("[data-consumer=broken] .backlog", "unknown")
	follow(`nav a[href$=jobs]`)
	expect("#causes tbody tr", "charge #: timeout")
	expect("#causes", shown)
	follow("#letters .id a")
	expect("#body", shown)
	expect("#headers", shown+`\xff`)
	follow("a.button")

	testkit.Must(t, chromedp.Do(browser, chromedp.Click(chromedp.CSS(`[aria-label="Select p-2"]`))))
	expect("#redrive-selected", "Redrive 1 selected")
	follow("#redrive-selected")
	expect("h1", "Send 1 letter back to jobs?")
	follow("#confirm")
	expect("#result", "Redrove 1 letter.")
	if left := s.Broker.DeadLetters("work"); len(left) != 3 || left[2].ID != "p-3" || left[1].ID != "p-1" {
		t.Errorf("left %+v", left)
	}
	follow("a.button")
	follow("#causes button")
	follow("#confirm")
	expect("#result", "Redrove 2 letters.")

	// The card follows the queue with no reload.
	follow("a.brand")
	s.Broker.Send("work", transport.Message{}, transport.Message{})
	testkit.Must(t, chromedp.Do(browser, chromedp.WaitReady(`//*[@data-consumer="jobs"]//figcaption[contains(., "peak 5")]`)))

	// A refusal under the content policy, or a fault in the script, would be logged before this.
	_, err := chromedp.Run(browser, chromedp.Evaluate[bool](`console.log("end"), true`))
	testkit.Must(t, err)
	for message, err := range console {
		if testkit.Must(t, err); message.Text == "end" {
			break
		}
		t.Errorf("the console has %s", message)
	}
}
