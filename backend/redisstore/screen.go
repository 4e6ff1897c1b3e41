package redisstore

import (
	"context"
	"errors"
	"strconv"

	"github.com/locker/locker/backend"
)

// checks is what a store has found out about its client and its server. Some
// set-ups would keep one lock in two places, or two locks in one, with no error.
//
// The checks run on the senders, before the scripts. So a caller can leave at any
// time, and a master that hangs holds up only its own keys.
type checks struct {
	hooks  hooks
	layout knownLayout
}

// screen fails the operations that must not be sent, and returns the scripts of
// the others. The error is one that some of them failed with.
func (s *Store) screen(ctx context.Context, scripts []script) (passed []script, failure error) {
	if s.isScreened() && !s.checks.hooks.doubtAny(scripts) {
		return scripts, nil
	}
	// common is an error that all the remaining operations would meet.
	_, common := s.layout(ctx, scripts[0][0].slot)
	for _, ops := range scripts {
		var kept script
		for _, o := range ops {
			err := common
			if err == nil {
				err = s.checkHooks(ctx, o)
			}
			if err == nil {
				kept = append(kept, o)
				continue
			}
			if !s.isScreened() || !errors.Is(err, backend.ErrRefused) {
				common = err // only a refusal of the caller's values is its own
			}
			failure = err
			o.finish(outcome{err: err})
		}
		if len(kept) > 0 {
			passed = append(passed, kept)
		}
	}
	if common != nil && s.routes != nil {
		s.routes.doubt()
	}
	return passed, failure
}

// isScreened reports whether the store has passed the checks that it makes once.
// That of the hooks is the last.
func (s *Store) isScreened() bool { return s.checks.hooks.known.Load() != nil }

// eval is a call of one of the small scripts with which the store examines its servers
// and its client. They are sent too seldom to be worth caching.
func eval(source string, keys []string, args ...string) Command {
	words := append([]string{"EVAL", source, strconv.Itoa(len(keys))}, keys...)
	return Command{Args: append(words, args...), KeyIndex: 3}
}

// echo is a command whose reply is the server's name for the first key.
func echo(keys ...string) Command { return eval("return KEYS[1]", keys) }
