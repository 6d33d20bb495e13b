package ui

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/semaphore"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/internal/ops/opstest"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	_ "github.com/drover/drover/transport/rabbitmq"
	"github.com/drover/drover/worker"
)

func TestMain(m *testing.M) {
	// net/http lingers for half a second on a connection whose request it cut short.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

// site is a running page. The consumer "jobs" has the queue "work", and "broken" has a bad URL.
type site struct {
	t   *testing.T
	url string
	opstest.Queue
}

func newSite(t *testing.T) site {
	queue := opstest.NewQueue(t, memory.Spec{})
	consumers, err := ops.Consumers(worker.Config{Consumers: map[string]worker.Consumer{
		"jobs":   {Broker: queue.BrokerURL, Queue: "work"},
		"broken": {Broker: "amqp://user:hunter2%zz@127.0.0.1/", Queue: "work"},
	}}, nil)
	testkit.Must(t, err)
	urls, served := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(urls)
		served <- Serve(t.Context(), 0, consumers, func(url string) error {
			urls <- url
			return nil
		})
	}()
	t.Cleanup(func() {
		testkit.Must(t, <-served)
		for _, c := range consumers {
			testkit.Must(t, c.Close())
		}
	})
	return site{t, <-urls, queue}
}

// ask sends a request as the page itself would, but for what change does to it.
func (s site) ask(method, path, form string, change func(*http.Request)) (status int, body string) {
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(form))
	testkit.Must(s.t, err)
	request.Close = true
	if method == http.MethodPost {
		request.Header.Set("Origin", "http://"+request.Host)
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if change != nil {
		change(request)
	}
	reply, err := http.DefaultClient.Do(request)
	testkit.Must(s.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	testkit.Must(s.t, err)
	if policy := reply.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		s.t.Errorf("%s has the policy %q", path, policy)
	}
	return reply.StatusCode, string(text)
}

// review returns the form that confirms a redrive of one ID.
func (s site) review(id string) string {
	_, html := s.ask(http.MethodPost, "review", "consumer=jobs&id="+id, nil)
	ticket := regexp.MustCompile(`name="ticket" value="(\w+)"`).FindStringSubmatch(html)
	if ticket == nil {
		s.t.Fatalf("no ticket in\n%s", html)
	}
	return "consumer=jobs&ticket=" + ticket[1]
}

func TestOnlyThePageItselfMayRedrive(t *testing.T) {
	s := newSite(t)
	if !strings.HasPrefix(s.url, "http://127.0.0.1:") || path.Base(s.url) == path.Base(newSite(t).url) {
		t.Errorf("the link is %s", s.url)
	}
	s.Bury(transport.Message{ID: "a"}, transport.Failure{})
	confirm := s.review("a")

	for name, change := range map[string]func(*http.Request){
		"no token":       func(r *http.Request) { r.URL.Path = "/redrive" },
		"a wrong token":  func(r *http.Request) { r.URL.Path = "/" + strings.Repeat("a", 26) + "/redrive" },
		"no origin":      func(r *http.Request) { r.Header.Del("Origin") },
		"a null origin":  func(r *http.Request) { r.Header.Set("Origin", "null") },
		"another port's": func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:1") },
		"another host": func(r *http.Request) {
			r.Host = "localhost.example"
			r.Header.Set("Origin", "http://localhost.example")
		},
	} {
		if status, body := s.ask(http.MethodPost, "redrive", confirm, change); status != http.StatusForbidden {
			t.Errorf("%s: got %d\n%s", name, status, body)
		}
	}
	for _, test := range []struct {
		method, path, form string
		want               int
	}{
		{http.MethodGet, "redrive?" + confirm, "", http.StatusMethodNotAllowed},
		{http.MethodPost, "redrive", "consumer=jobs&id=a", http.StatusConflict},
		{http.MethodPost, "redrive", confirm + "&rate=0", http.StatusBadRequest},
		{http.MethodPost, "redrive", confirm + "&x=" + strings.Repeat("x", maxForm), http.StatusBadRequest},
		{http.MethodPost, "review", "consumer=jobs", http.StatusBadRequest},
		{http.MethodGet, "letters?consumer=none", "", http.StatusNotFound},
		{http.MethodGet, "letter?consumer=jobs&id=b", "", http.StatusNotFound},
	} {
		if status, _ := s.ask(test.method, test.path, test.form, nil); status != test.want {
			t.Errorf("%s %s: got %d, want %d", test.method, test.path, status, test.want)
		}
	}

	s.Bury(transport.Message{ID: "a", Body: []byte("died after the review")}, transport.Failure{})
	for _, want := range []int{http.StatusOK, http.StatusConflict} {
		status, _ := s.ask(http.MethodPost, "redrive", confirm, nil)
		if left := s.Broker.DeadLetters("work"); status != want || len(left) != 1 || len(left[0].Body) == 0 {
			t.Errorf("got %d, want %d, and left %+v", status, want, left)
		}
	}
}

func TestWaitBehindASweepIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{token: "t", sweeping: semaphore.NewWeighted(1), consumers: []*watched{{Consumer: &ops.Consumer{Name: "jobs"}}}}
		testkit.Must(t, s.sweeping.Acquire(t.Context(), 1))
		reply := httptest.NewRecorder()
		s.routes().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/t/letters?consumer=jobs", nil))
		if reply.Code != http.StatusServiceUnavailable || !strings.Contains(reply.Body.String(), "Another tab") {
			t.Errorf("got %d\n%s", reply.Code, reply.Body)
		}
	})
}

func TestBrokenConsumerShowsNoPassword(t *testing.T) {
	status, html := newSite(t).ask(http.MethodGet, "letters?consumer=broken", "", nil)
	if status != http.StatusBadGateway || !strings.Contains(html, "percent-encode") || strings.Contains(html, "hunter2") {
		t.Errorf("got %d\n%s", status, html)
	}
}

func TestUnknownBacklogIsAGap(t *testing.T) {
	var samples []sample
	for i, backlog := range []ops.Count{0, 50, transport.Unknown, 100} {
		samples = append(samples, sample{time.Unix(int64(20*i), 0), backlog})
	}
	c := draw(samples)
	if want := "M0.0 100.0L0.0 100.0L200.0 54.0M600.0 8.0L600.0 8.0"; c.Line != want || c.Peak != 100 || strings.Count(c.Area, "Z") != 2 {
		t.Errorf("got %+v, want the line %s", c, want)
	}
}
