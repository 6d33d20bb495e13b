package ui

import (
	"crypto/rand"
	"math"
	"net/http"
	"strconv"

	"github.com/drover/drover/internal/ops"
	"github.com/drover/drover/transport"
)

// listed is how many letters one page lists.
const listed = 100

// surveyView is a survey, and why it is incomplete if it is.
type surveyView struct {
	ops.Survey
	Filter  ops.Filter
	Problem error
	Ticket  string
}

// Unlisted counts the letters that matched beyond those listed.
func (v surveyView) Unlisted() ops.Count { return v.Matched - ops.Count(len(v.Letters)) }

func survey(r *http.Request, c *ops.Consumer, visit func(ops.Letter)) (surveyView, error) {
	filter := ops.Filter{IDs: r.Form["id"], Cause: r.Form.Get("cause"), Error: r.Form.Get("error")}
	seen, err := c.Survey(r.Context(), filter, listed, visit)
	if err != nil && seen.Seen == 0 {
		return surveyView{}, err
	}
	return surveyView{Survey: seen, Filter: filter, Problem: err}, nil
}

func (s *server) letters(r *http.Request, c *ops.Consumer) (any, error) { return survey(r, c, nil) }

type letterView struct {
	ops.Letter
	Text, Kind string
	Size       ops.Count
}

func (s *server) letter(r *http.Request, c *ops.Consumer) (any, error) {
	var view *letterView
	filter := ops.Filter{IDs: []string{r.Form.Get("id")}, Limit: 1}
	_, err := c.Sweep(r.Context(), ops.Pass{Filter: filter, Visit: func(l ops.Letter) error {
		view = &letterView{Letter: l, Size: ops.Count(len(l.Body))}
		view.Text, view.Kind = ops.Body(l.Body)
		return nil
	}})
	if view != nil {
		return view, nil
	}
	if err == nil {
		err = refusal{http.StatusNotFound, "That letter is no longer in the dead-letter queue, or another reader holds it."}
	}
	return nil, err
}

// proposal is the redrive that was last shown for review. Its ticket works once.
type proposal struct {
	ticket    string
	consumer  *ops.Consumer
	selection *ops.Selection
	size      ops.Count
}

func (s *server) review(r *http.Request, c *ops.Consumer) (any, error) {
	if len(r.Form["id"]) == 0 && r.Form.Get("cause") == "" {
		return nil, refusal{http.StatusBadRequest, "Select at least one letter to redrive."}
	}
	selection := new(ops.Selection)
	view, err := survey(r, c, selection.Add)
	if err != nil {
		return nil, err
	}
	view.Ticket = rand.Text()
	s.proposal = &proposal{view.Ticket, c, selection, view.Matched}
	return view, nil
}

type doneView struct {
	Done, Left ops.Count
	Problem    error
}

func (s *server) redrive(r *http.Request, c *ops.Consumer) (any, error) {
	pass := ops.Pass{Action: transport.Redrive}
	if text := r.Form.Get("rate"); text != "" {
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil || n == 0 {
			return nil, refusal{http.StatusBadRequest, "The rate must be a whole number from 1 to " + ops.Count(math.MaxInt32).String() + "."}
		}
		pass.Rate = float64(n)
	}
	p := s.proposal
	if p == nil || p.consumer != c || p.ticket != r.Form.Get("ticket") {
		return nil, refusal{http.StatusConflict, "That redrive has already run, or a newer one was reviewed. Nothing more was changed."}
	}
	s.proposal, pass.Only = nil, p.selection
	tally, err := c.Sweep(r.Context(), pass)
	if err != nil && tally.Matched == 0 {
		return nil, err
	}
	return doneView{tally.Done, p.size - tally.Done, err}, nil
}
