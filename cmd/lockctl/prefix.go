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
	// maxGuesses bounds the prefixes that are tried, and guessBatch the keys that
	// are inspected at once.
	maxGuesses = 8
	guessBatch = 256
	guessTime  = 2 * time.Second
)

// findWaiters mends the count of waiters for keys whose clients have a prefix
// that lockctl was not given. Such a lock is found under its whole name, but its
// queue is not, so the likely prefixes are tried. It is a guess, so it gives up
// after a short time, and keeps quiet about errors.
func findWaiters(ctx context.Context, locks *connection, shown map[string]locker.Info) {
	if locks.Quorum || len(locks.Clients) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, guessTime)
	defer cancel()
	keysUnder := map[string][]string{}
	for key, info := range shown {
		for end := 1; end < len(key) && info.Waiters == 0 && len(info.Holders) > 0; end++ {
			if strings.IndexByte(separators, key[end-1]) >= 0 {
				keysUnder[key[:end]] = append(keysUnder[key[:end]], key)
			}
		}
	}
	// A real prefix is one that many keys share.
	guesses := slices.SortedFunc(maps.Keys(keysUnder), func(a, b string) int {
		return cmp.Or(len(keysUnder[b])-len(keysUnder[a]), len(a)-len(b), strings.Compare(a, b))
	})

	for _, prefix := range guesses[:min(len(guesses), maxGuesses)] {
		store, err := locks.RedisStore(locks.Prefix + prefix)
		if err != nil {
			return
		}
		guess, found := locker.New(store), false
		for keys := range slices.Chunk(keysUnder[prefix], guessBatch) {
			counts := reach.InParallel(keys, func(key string) int {
				info, _ := guess.Inspect(ctx, key[len(prefix):])
				return info.Waiters
			})
			for i, key := range keys {
				info := shown[key]
				info.Waiters += counts[i]
				shown[key], found = info, found || counts[i] > 0
			}
		}
		guess.Close()
		if found {
			say(fmt.Sprintf("some waiters use the prefix %q; give it as --prefix, and leave it out of the key", locks.Prefix+prefix))
		}
	}
}
