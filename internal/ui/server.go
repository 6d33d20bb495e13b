// Package ui serves the page of `drover ui`: backlogs, dead letters and
// redrive, on loopback, over package ops.
package ui

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"errors"
	"html/template"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/drover/drover/internal/ops"
)

const (
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
	maxForm = 64 << 10
	// stopTimeout is how long a redrive has to settle what it has begun.
	stopTimeout = 15 * time.Second
	// turnTimeout is how long a request waits behind another's sweep. A paced redrive can take hours.
	turnTimeout = 10 * time.Second
)

//go:embed templates static
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"line": ops.Line, "short": ops.Short, "ago": ops.Ago,
}).ParseFS(files, "templates/*.html"))

type server struct {
	// token starts every path. A cookie would also go to every other port of this host.
	token     string
	consumers []*watched

	// sweeping lets one sweep run at a time, since each hides letters from any
	// other. It also guards proposal.
	sweeping *semaphore.Weighted
	proposal *proposal
}

// Serve serves the page on 127.0.0.1 until ctx ends. Once it listens, it gives
// ready the only link that opens the page. Port zero is any that is free.
func Serve(ctx context.Context, port uint16, consumers []*ops.Consumer, ready func(url string) error) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return err
	}
	defer listener.Close()
	s := &server{token: strings.ToLower(rand.Text()), sweeping: semaphore.NewWeighted(1)}
	if err := ready("http://" + listener.Addr().String() + "/" + s.token + "/"); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, c := range consumers {
		w := &watched{Consumer: c, latest: c.Unmeasured()}
		s.consumers = append(s.consumers, w)
		group.Go(func() error {
			w.watch(ctx)
			return nil
		})
	}
	web := &http.Server{
		Handler:           s.guard(s.routes()),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		MaxHeaderBytes:    maxForm,
	}
	group.Go(func() error { return web.Serve(listener) })
	group.Go(func() error {
		<-ctx.Done()
		// Every request has been cancelled. Only a sweep has anything to finish.
		patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		_ = s.sweeping.Acquire(patience, 1) // letters that are still held go back when the queue closes
		return web.Close()
	})
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { s.render(w, http.StatusOK, "home", nil, nil) })
	mux.HandleFunc("GET /cards", func(w http.ResponseWriter, r *http.Request) {
		s.render(w, http.StatusOK, "cards", s.find(r.FormValue("consumer")), nil)
	})
	mux.HandleFunc("GET /letters", s.onConsumer("letters", s.letters))
	mux.HandleFunc("GET /letter", s.onConsumer("letter", s.letter))
	mux.HandleFunc("POST /review", s.onConsumer("review", s.review))
	mux.HandleFunc("POST /redrive", s.onConsumer("done", s.redrive))
	return http.StripPrefix("/"+s.token, mux)
}

// guard turns away other sites, and anyone who lacks the link.
func (s *server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin") // with no-referrer, forms would send the origin "null"
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")

		token, _, rooted := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		host, origin := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Origin")
		switch {
		case host != "127.0.0.1" && host != "localhost": // any port will do, for the sake of tunnels
			http.Error(w, "This page answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
		case origin != "http://"+r.Host && (origin != "" || r.Method != http.MethodGet && r.Method != http.MethodHead):
			http.Error(w, "This request did not come from this page.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(token), []byte(s.token)) == 0:
			http.Error(w, "Open the link that `drover ui` printed. It is new for each run.", http.StatusForbidden)
		case !rooted:
			http.Redirect(w, r, "/"+s.token+"/", http.StatusSeeOther)
		default:
			r.Body = http.MaxBytesReader(w, r.Body, maxForm)
			next.ServeHTTP(w, r)
		}
	})
}

func (s *server) find(name string) *watched {
	for _, c := range s.consumers {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// refusal is a request that cannot be met, through no fault of the broker.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

// onConsumer serves a page whose content comes from one sweep.
func (s *server) onConsumer(name string, content func(*http.Request, *ops.Consumer) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := r.ParseForm(); err != nil {
			s.render(w, http.StatusBadRequest, "problem", nil, "The request could not be read: "+err.Error())
			return
		}
		c := s.find(r.Form.Get("consumer"))
		if c == nil {
			s.render(w, http.StatusNotFound, "problem", nil, "There is no such consumer.")
			return
		}
		data, err := s.inTurn(r.Context(), func() (any, error) { return content(r, c.Consumer) })
		if refused, ok := errors.AsType[refusal](err); ok {
			s.render(w, refused.status, "problem", c, refused.text)
		} else if err != nil {
			s.render(w, http.StatusBadGateway, "problem", c, err.Error())
		} else {
			s.render(w, http.StatusOK, name, c, data)
		}
	}
}

// inTurn runs sweep once no other is running.
func (s *server) inTurn(ctx context.Context, sweep func() (any, error)) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	if s.sweeping.Acquire(ctx, 1) != nil {
		return nil, refusal{http.StatusServiceUnavailable, "Another tab is still reading or redriving dead letters. Reload this page when it has finished."}
	}
	defer s.sweeping.Release(1)
	return sweep()
}

// page is what every template is given.
type page struct {
	Consumers []*watched
	// Consumer is the one that the page is about, if any.
	Consumer *watched
	Data     any
}

func (s *server) render(w http.ResponseWriter, status int, name string, c *watched, data any) {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, name, page{s.consumers, c, data}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // fails only if the browser has gone
}
