package locker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// A chore is worth trying for as long as its lease could last, within
	// these limits.
	minChoreLife = 10 * time.Second
	maxChoreLife = 5 * time.Minute

	// While the store is failing, this many chores are tried at each pause,
	// however many there are.
	choreWave  = 256
	chorePause = 100 * time.Millisecond

	// choreGrace is how long a failed call waits for its own clean-up, so that
	// its caller normally finds the key as it was. It is half of what a call
	// may take once its context has ended.
	choreGrace = 50 * time.Millisecond
)

// release is a release that the client owes the store.
type release struct {
	key, token string
	tombstone  bool
	remember   time.Duration
	holdUntil  time.Time     // the end of the minimum hold, if any
	lease      time.Duration // how long the token may otherwise keep the key
}

// request is built for each send, since less of the minimum hold is left.
func (r *release) request() backend.ReleaseRequest {
	req := backend.ReleaseRequest{Key: r.key, Token: r.token, Tombstone: r.tombstone, Remember: r.remember}
	if !r.holdUntil.IsZero() {
		req.Linger = max(time.Until(r.holdUntil), 0)
	}
	return req
}

// janitor keeps the releases that failed and tries them again, from one
// goroutine that runs only while there are any.
type janitor struct {
	mu      sync.Mutex
	backlog []chore
	running bool
}

type chore struct {
	release
	giveUp time.Time
}

// cleanUp sends releases in the background until they get through. The channel
// is closed once each has been tried.
func (c *Client) cleanUp(releases ...release) <-chan struct{} {
	chores := make([]chore, len(releases))
	for i, r := range releases {
		chores[i] = chore{r, time.Now().Add(min(max(r.lease, minChoreLife), maxChoreLife))}
	}
	tried := make(chan struct{})
	c.life.spawn(func() {
		_ = each(chores, c.tryChore) // failures are in the backlog
		close(tried)
		c.workOffBacklog()
	})
	return tried
}

// cleanUpNow is cleanUp for a caller that can spare a moment.
func (c *Client) cleanUpNow(releases ...release) { awaitBriefly(c.cleanUp(releases...)) }

// briefly runs fn in the background, and waits a moment for it.
func (c *Client) briefly(fn func()) {
	done := make(chan struct{})
	c.life.spawn(func() {
		defer close(done)
		fn()
	})
	awaitBriefly(done)
}

func awaitBriefly(done <-chan struct{}) {
	grace := time.NewTimer(choreGrace)
	defer grace.Stop()
	select {
	case <-done:
	case <-grace.C:
	}
}

// tryChore sends a release once, and adds it to the backlog if that fails.
func (c *Client) tryChore(ch chore) error {
	if err := c.life.running.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life.running, c.timeout)
	defer cancel()
	err := c.backend.Release(ctx, ch.request())
	if err == nil || final(err) {
		return nil
	}
	c.janitor.mu.Lock()
	defer c.janitor.mu.Unlock()
	c.janitor.backlog = append(c.janitor.backlog, ch)
	return err
}

// workOffBacklog returns when the backlog is empty, or at once if another
// goroutine is at it.
func (c *Client) workOffBacklog() {
	j := &c.janitor
	j.mu.Lock()
	busy := j.running
	j.running = true
	j.mu.Unlock()
	if busy {
		return
	}
	failing := true
	for wave := j.nextWave(); len(wave) > 0; wave = j.nextWave() {
		if failing && !sleep(c.life.running, chorePause) {
			return
		}
		failing = each(wave, c.tryChore) != nil
	}
}

// nextWave takes chores from the backlog. If none is left, the caller is no
// longer the janitor.
func (j *janitor) nextWave() []chore {
	j.mu.Lock()
	defer j.mu.Unlock()
	now := time.Now()
	j.backlog = slices.DeleteFunc(j.backlog, func(ch chore) bool { return now.After(ch.giveUp) })
	if len(j.backlog) == 0 {
		j.backlog, j.running = nil, false
		return nil
	}
	n := min(len(j.backlog), choreWave)
	wave := j.backlog[:n:n]
	j.backlog = j.backlog[n:]
	return wave
}
