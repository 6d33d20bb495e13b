package worker_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/memory"
	"github.com/drover/drover/worker"
)

func fetch(w *worker.Worker, path string) (status int, body string) {
	out := httptest.NewRecorder()
	w.HTTPHandler().ServeHTTP(out, httptest.NewRequest(http.MethodGet, path, nil))
	return out.Code, out.Body.String()
}

func (r *rig) wantPage(w started, path string, status int, body string) {
	r.Helper()
	if gotStatus, got := fetch(w.Worker, path); gotStatus != status || got != body+"\n" {
		r.Errorf("%s gave %d %s, want %d %s", path, gotStatus, got, status, body)
	}
}

// opensBy is a broker made of one func.
type opensBy func(context.Context, transport.Options) (transport.Queue, error)

func (open opensBy) Open(ctx context.Context, o transport.Options) (transport.Queue, error) {
	return open(ctx, o)
}

func TestReadinessFollowsTheConsumer(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		w := r.start(worker.Consumer{}, workFor(10*time.Second), worker.WithBroker("c", opensBy(
			func(ctx context.Context, o transport.Options) (transport.Queue, error) {
				if time.Since(r.began) < time.Minute {
					return nil, errors.New("down\n\x1b<b>")
				}
				return r.broker.Open(ctx, o)
			})))
		r.pass(time.Second)
		r.wantPage(w, "/readyz", 503, "c: not ready: broker: down \ufffd<b>")
		r.wantPage(w, "/healthz", 200, "ok")
		r.wantMetrics(w, map[string]string{"drover_ready": "0", "drover_backlog": ""})
		r.pass(5 * time.Minute)
		r.wantPage(w, "/readyz", 200, "c: ready")

		if err := w.Update(configOf(worker.Consumer{Paused: true})); err != nil {
			r.Fatal(err)
		}
		r.wantPage(w, "/readyz", 503, "c: not ready: paused")
		if err := w.Update(configOf(worker.Consumer{})); err != nil {
			r.Fatal(err)
		}

		r.send(1, "")
		r.pass(5 * time.Second)
		go w.stop()
		r.pass(time.Second)
		r.wantPage(w, "/readyz", 503, "c: not ready: draining")
		r.pass(time.Minute)
		r.wantPage(w, "/readyz", 503, "c: not ready: draining")
	})
}

func TestEndpointsAreReadOnlyText(t *testing.T) {
	simulate(t, memory.Spec{}, func(r *rig) {
		w := r.start(worker.Consumer{}, succeed)
		r.pass(time.Minute)
		for path, kind := range map[string]string{
			"/healthz": "text/plain", "/readyz": "text/plain", "/metrics": "text/plain", "/scale": "application/json",
		} {
			for method, status := range map[string]int{http.MethodHead: 200, http.MethodPost: 405, http.MethodDelete: 405} {
				out := httptest.NewRecorder()
				w.HTTPHandler().ServeHTTP(out, httptest.NewRequest(method, path, nil))
				typed := status != 200 || strings.HasPrefix(out.Header().Get("Content-Type"), kind)
				if out.Code != status || !typed || out.Header().Get("X-Content-Type-Options") != "nosniff" {
					r.Errorf("%s %s gave %d %v", method, path, out.Code, out.Header())
				}
			}
		}
	})
}

func listeningWorker(t *testing.T, address string, h worker.Handler) *worker.Worker {
	t.Helper()
	broker := memory.New()
	broker.Send("q", transport.Message{ID: "1"})
	config := configOf(worker.Consumer{})
	config.Listen = address
	w, err := worker.New(config, worker.WithBroker("c", broker), worker.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	w.Handle("c", h)
	return w
}

func TestListenLastsThroughTheDrain(t *testing.T) {
	address := testserver.Addr(testserver.FreePort())
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 20 * time.Second}
	get := func() (string, error) {
		response, err := client.Get("http://" + address + "/readyz")
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	during := "no handler ran"
	w := listeningWorker(t, address, func(context.Context, *worker.Message) (err error) {
		stop()
		during, err = get()
		return err
	})
	if err := w.Run(ctx); err != nil || during != "c: not ready: draining\n" {
		t.Errorf("Run gave %v, and /readyz during the drain %q", err, during)
	}
	if _, err := get(); err == nil {
		t.Error("the port is still open after Run")
	}
}

func TestTakenPortFailsRun(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
	defer stop()
	err = listeningWorker(t, taken.Addr().String(), succeed).Run(ctx)
	if err == nil || !strings.Contains(err.Error(), taken.Addr().String()) {
		t.Errorf("Run gave %v, want an error that names the address", err)
	}
}
