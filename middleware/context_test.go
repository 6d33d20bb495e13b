package middleware

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestLazyContextEndsAsARealOneDoes(t *testing.T) {
	errCause := errors.New("cause")
	for name, c := range map[string]struct {
		end        func(outer, inner *lazyContext)
		err, cause error
	}{
		"its parent is cancelled": {func(outer, _ *lazyContext) { outer.cancel(errCause) }, context.Canceled, errCause},
		"its deadline passes":     {func(_, _ *lazyContext) { time.Sleep(time.Minute) }, context.DeadlineExceeded, errTimedOut},
		"its work is over":        {func(_, inner *lazyContext) { inner.end() }, context.Canceled, context.Canceled},
	} {
		for _, watched := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				type key struct{}
				outer := &lazyContext{parent: context.WithValue(context.Background(), key{}, name)}
				inner := &lazyContext{parent: outer, deadline: time.Now().Add(time.Minute)}
				var seen context.Context = inner
				if watched {
					child, cancel := context.WithTimeout(inner, time.Hour)
					defer cancel()
					if seen = child; child.Err() != nil {
						t.Errorf("%s: it ended early", name)
					}
				}
				c.end(outer, inner)
				synctest.Wait()

				cause := context.Cause(seen)
				<-seen.Done()
				if !errors.Is(seen.Err(), c.err) || !errors.Is(cause, c.cause) || seen.Value(key{}) != name {
					t.Errorf("%s, watched %v: it ended with %v, because %v", name, watched, seen.Err(), cause)
				}
			})
		}
	}
}
