package prometheus_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

const manual = "../../docs/observability.md"

func TestRulesPassPromtool(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("skipping the alert rules, which need promtool from Debian's prometheus package")
	} else if err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{"check", "rules", "alerts.yaml"},
		{"test", "rules", "testdata/alerts_test.yaml"},
	} {
		read(t, args[2]) // so that an edit ends the cached result
		if out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
		}
	}
}

func TestRulesAndManualNameWhatIsServed(t *testing.T) {
	page := scrape(t)
	names := regexp.MustCompile(`\b(?:drover|messaging)_[a-z_]+`)
	served := names.FindAllString(page, -1)
	for _, path := range []string{"alerts.yaml", manual} {
		named := names.FindAllString(read(t, path), -1)
		if len(named) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range named {
			if !slices.Contains(served, name) {
				t.Errorf("%s names %s, which /metrics lacks", path, name)
			}
		}
	}
	for _, family := range regexp.MustCompile(`# TYPE (`+names.String()+`)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(read(t, manual), "`"+family[1]+"`") {
			t.Errorf("the manual leaves out %s", family[1])
		}
	}
}

// scrape returns /metrics from a worker that has handled one message.
func scrape(t *testing.T) string {
	page := httptest.NewRecorder()
	synctest.Test(t, func(t *testing.T) {
		broker := memory.New()
		broker.Send("q", transport.Message{ID: "1"})
		config := worker.Config{Consumers: map[string]worker.Consumer{"c": {Queue: "q"}}}
		w, err := worker.New(config, worker.WithBroker("c", broker))
		if err != nil {
			t.Fatal(err)
		}
		w.Handle("c", func(context.Context, *worker.Message) error { return nil })
		endpoints := w.HTTPHandler()

		ctx, stop := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- w.Run(ctx) }()
		time.Sleep(10 * time.Second)
		endpoints.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		stop()
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
	return page.Body.String()
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
