package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
)

const (
	// separators are the bytes with which a prefix usually ends.
	separators = ":/._-|}"
	// maxGuesses bounds the prefixes that are tried, and guessTime the time for that.
	maxGuesses = 8
	guessTime  = 2 * time.Second
	// batchKeys is how many keys are asked about at once.
	batchKeys = 256
)

// lockInfo is a lock as lockctl shows it.
type lockInfo struct {
	locker.Info
	queue []locker.Waiter // nil unless it was asked for
}

// longestWait is that of the first waiter, or -1 if there is none.
func (l *lockInfo) longestWait() time.Duration {
	if len(l.queue) == 0 {
		return -1
	}
	return l.queue[0].Waited
}

// findWaiters completes the count of each lock's waiters. With withQueue, it describes them too.
func findWaiters(ctx context.Context, locks *connection, shown []*lockInfo, withQueue bool) error {
	if withQueue {
		for some := range slices.Chunk(shown, batchKeys) {
			errs := reach.InParallel(some, func(l *lockInfo) error { return l.readQueue(ctx, locks.Client, l.Key) })
			if err := cmp.Or(errs...); err != nil {
				return err
			}
		}
	}
	if !locks.Quorum && len(locks.Clients) > 0 {
		guessPrefixes(ctx, locks, shown, withQueue)
	}
	return nil
}

// readQueue describes the lock's waiters, which locks knows under key.
func (l *lockInfo) readQueue(ctx context.Context, locks *locker.Client, key string) (err error) {
	var queue []locker.Waiter
	if l.Waiters > 0 {
		queue, err = locks.Waiters(ctx, key)
	}
	l.queue = append([]locker.Waiter{}, queue...)
	return err
}

// guessPrefixes looks for waiters whose clients have a Redis prefix that lockctl was not
// given. Their lock is found under its whole name, but its queue is not, so the likely
// prefixes are tried. It gives up after a short time, and keeps quiet about errors.
func guessPrefixes(ctx context.Context, locks *connection, shown []*lockInfo, withQueue bool) {
	ctx, cancel := context.WithTimeout(ctx, guessTime)
	defer cancel()
	under := map[string][]*lockInfo{}
	for _, l := range shown {
		for end := 1; end < len(l.Key) && l.Waiters == 0 && len(l.Holders) > 0; end++ {
			if strings.IndexByte(separators, l.Key[end-1]) >= 0 {
				under[l.Key[:end]] = append(under[l.Key[:end]], l)
			}
		}
	}
	// A real prefix is one that many keys share.
	guesses := slices.SortedFunc(maps.Keys(under), func(a, b string) int {
		return cmp.Or(len(under[b])-len(under[a]), len(a)-len(b), strings.Compare(a, b))
	})

	for _, prefix := range guesses[:min(len(guesses), maxGuesses)] {
		store, err := locks.RedisStore(locks.Prefix + prefix)
		if err != nil {
			return
		}
		guess, found := locker.New(store), false
		for some := range slices.Chunk(under[prefix], batchKeys) {
			hits := reach.InParallel(some, func(l *lockInfo) bool {
				info, _ := guess.Inspect(ctx, l.Key[len(prefix):])
				l.Waiters += info.Waiters
				if withQueue && info.Waiters > 0 {
					_ = l.readQueue(ctx, guess, l.Key[len(prefix):])
				}
				return info.Waiters > 0
			})
			found = found || slices.Contains(hits, true)
		}
		guess.Close()
		if found {
			say(fmt.Sprintf("some waiters use the prefix %q; give it as --prefix, and leave it out of the key", locks.Prefix+prefix))
		}
	}
}
