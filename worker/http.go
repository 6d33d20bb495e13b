package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"

	"github.com/drover/drover/middleware"
)

var (
	errNotConnected = errors.New("not connected")
	errDraining     = errors.New("draining")
	errPaused       = errors.New("paused")
	errUnanswered   = errors.New("the broker has not answered yet")
)

// HTTPHandler serves /healthz, /readyz, /metrics and /scale, for a program that
// has its own server and leaves listen unset. All are read-only, and none asks
// for a login. The histograms in /metrics count from the first call.
func (w *Worker) HTTPHandler() http.Handler {
	w.endpointsOnce.Do(func() {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) {
			respond(out, http.StatusOK, "ok\n")
		})
		mux.HandleFunc("GET /readyz", w.serveReady)
		mux.HandleFunc("GET /scale", w.serveScale)
		mux.Handle("GET /metrics", w.metricsHandler())
		w.endpoints = http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
			out.Header().Set("X-Content-Type-Options", "nosniff")
			out.Header().Set("Cache-Control", "no-store")
			mux.ServeHTTP(out, request)
		})
	})
	return w.endpoints
}

// serve puts the endpoints on listen, if that is set.
func (w *Worker) serve(ctx context.Context) (stop func(), err error) {
	w.mu.Lock()
	address := w.config.Listen
	w.mu.Unlock()
	if address == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; set listen to an address that is free", err)
	}

	log := w.options.log
	server := &http.Server{
		Handler:        w.HTTPHandler(),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	log.Info("listening", "address", listener.Addr().String())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the endpoints stopped", "error", err.Error())
		}
	}()
	return func() {
		_ = server.Close() // no request changes anything, so none is worth waiting for
		<-stopped
	}, nil
}

func (w *Worker) serveReady(out http.ResponseWriter, _ *http.Request) {
	status := http.StatusOK
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(w.consumers)) {
		state := "ready"
		if err := w.consumers[name].notReady(); err != nil {
			status, state = http.StatusServiceUnavailable, "not ready: "+middleware.Describe(err)
		}
		fmt.Fprintf(&text, "%s: %s\n", name, state)
	}
	respond(out, status, text.String())
}

// notReady says why the consumer is not consuming. An open breaker is no
// reason: the fault is downstream, and the worker is probing it.
func (c *consumer) notReady() error {
	switch r, problem := c.runner.Load(), c.health.Err(); {
	case c.drained.Load(), r != nil && r.env.Consuming.Err() != nil:
		return errDraining
	case c.settings.Load().Paused:
		return errPaused
	case problem != nil:
		return problem
	case r == nil:
		return errNotConnected
	case !r.answered.Load():
		return errUnanswered
	}
	return nil
}

func (w *Worker) serveScale(out http.ResponseWriter, request *http.Request) {
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(w.scaleReport(request.Context())) // fails only if the caller has gone
}

// metricsHandler has a provider and a registry of its own, so it needs no
// set-up and touches no global. They end with the worker, and hold no goroutine.
func (w *Worker) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
			respond(out, http.StatusInternalServerError, middleware.Describe(err)+"\n")
		})
	}
	w.reportTo(sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(reader),
		sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter),
		sdkmetric.WithCardinalityLimit(0), // the config bounds every label
	))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func respond(out http.ResponseWriter, status int, text string) {
	out.Header().Set("Content-Type", "text/plain; charset=utf-8")
	out.WriteHeader(status)
	fmt.Fprint(out, text)
}
