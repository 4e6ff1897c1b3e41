package rpc

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type valueKey struct{}

func TestLimitedContextEndsWithEitherPart(t *testing.T) {
	const timeout, soon = 2 * time.Second, time.Second
	ends := map[string]struct {
		callerDeadline time.Duration
		end            func(cancelCaller, closeClient context.CancelFunc)
		after          time.Duration
		want           error
	}{
		"the timeout":           {time.Hour, func(_, _ context.CancelFunc) {}, timeout, context.DeadlineExceeded},
		"the caller's deadline": {soon, func(_, _ context.CancelFunc) {}, soon, context.DeadlineExceeded},
		"the caller's cancel":   {time.Hour, func(cancel, _ context.CancelFunc) { cancel() }, soon, context.Canceled},
		"Close":                 {time.Hour, func(_, closeClient context.CancelFunc) { closeClient() }, soon, context.Canceled},
	}
	waits := map[string]func(*limited) error{
		"Done": func(l *limited) error {
			<-l.Done()
			return l.Err()
		},
		"Await": func(l *limited) error {
			Await(l, nil)
			return l.Err()
		},
		"a derived context": func(l *limited) error {
			derived, cancel := context.WithCancel(l)
			defer cancel()
			<-derived.Done()
			return derived.Err()
		},
	}
	for end, c := range ends {
		for way, wait := range waits {
			t.Run(end+" by "+way, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					start := time.Now()
					caller, cancel := context.WithTimeout(context.WithValue(t.Context(), valueKey{}, "value"), c.callerDeadline)
					defer cancel()
					open, closeClient := context.WithCancel(t.Context())
					defer closeClient()
					time.AfterFunc(soon, func() { c.end(cancel, closeClient) })

					l := &limited{caller: caller, limit: (&sharedTimeout{parent: open, length: timeout}).begin()}
					defer l.release()
					deadline, _ := l.Deadline()
					assert.Equal(t, min(c.callerDeadline, timeout), deadline.Sub(start))
					require.NoError(t, l.Err())
					assert.Equal(t, "value", l.Value(valueKey{}))

					assert.Equal(t, c.want, wait(l))
					assert.Equal(t, c.after, time.Since(start))
					assert.Equal(t, c.want, context.Cause(l))
					assert.Equal(t, "value", l.Value(valueKey{}))
				})
			})
		}
	}
}

func TestSharedTimeoutIsShortByAtMostAHundredth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := sharedTimeout{parent: t.Context(), length: time.Second}
		for range 50 {
			end, _ := shared.begin().Deadline()
			assert.InDelta(t, 995*time.Millisecond, time.Until(end), float64(5*time.Millisecond))
			time.Sleep(time.Millisecond)
		}
	})
}
