package rueidisconn

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/connkit"
)

// The client keeps a silent connection for its ConnWriteTimeout, 10 s by default, and the
// shared ones are not ours to close. The only way to a new connection is Dedicate, which
// first hands out each idle one.

const (
	// probePause is how long one dedicated connection has to answer before the next is tried.
	probePause = 50 * time.Millisecond
	// probeTime is how long it has in all. Silent ones may be all that a small pool has room for.
	probeTime = time.Second
	// Dedicate waits for a new connection's handshake, so only one is made at a time. On a
	// Cluster it does not, and a server that has merely paused gets one for each probe.
	maxProbes        = 64
	maxClusterProbes = 4
	// starvedTime is how long the probes wait before the subscription is suspected.
	starvedTime = 500 * time.Millisecond
	// evictTime is how long they wait before an overdue command gives up its connection.
	evictTime = 2 * time.Second
)

var errPoolFull = fmt.Errorf("%w: the client's blocking pool has no room for a subscription", backend.ErrRefused)

// Redial moves to dedicated connections once one of them has answered.
func (c *conn[C, R, D]) Redial(ctx context.Context, key string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(starvedTime, func() { c.makeRoom(ctx, key) }).Stop()
	defer time.AfterFunc(evictTime, func() { signal(c.evict) }).Stop()

	outcome := make(chan error, 1)
	go c.probe(ctx, key, outcome)
	select {
	case err := <-outcome:
		if err == nil {
			c.shunnedAt.Store(new(time.Now()))
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// probe tries one dedicated connection after another, until one has
// answered or ctx ends. It reports the first answer, or the first failure.
func (c *conn[C, R, D]) probe(ctx context.Context, key string, outcome chan<- error) {
	report := func(err error) {
		select {
		case outcome <- err:
		default:
		}
	}
	var asking sync.WaitGroup
	probes := maxProbes
	if c.Cluster {
		probes = maxClusterProbes
	}
	for ; probes > 0 && ctx.Err() == nil; probes-- {
		dedicated, release := c.client.Dedicate()
		asking.Go(func() {
			// A probe that ended with ctx would close a sound connection, and perhaps the only one.
			deadline := time.Now().Add(probeTime)
			probing, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
			defer cancel()
			err := c.ask(probing, dedicated, key)
			if err == nil {
				release()
				report(nil)
				return
			}
			if time.Now().Before(deadline) { // after silence, the next connection may yet answer
				report(err)
			}
			dedicated.Close()
		})
		time.Sleep(probePause)
	}
	asking.Wait()
	report(os.ErrDeadlineExceeded)
}

// ask returns nil if the server of key answers. Unlike PING, the command has a key by which a
// Cluster routes it. Most errors are no answer, since a failed login looks the same.
func (c *conn[C, R, D]) ask(ctx context.Context, via commander[C, R], key string) error {
	err := via.Do(ctx, c.build([]string{"EXISTS", key}, 1)).Error()
	if err == nil || connkit.Redirected(err) || strings.HasPrefix(err.Error(), "NOPERM ") {
		return nil
	}
	return err
}

// makeRoom ends the subscription if only the shared connections answer. It may have the
// last place in the blocking pool, and renewals that wait for replicas need that.
func (c *conn[C, R, D]) makeRoom(ctx context.Context, key string) {
	if c.ask(ctx, c.client, key) != nil {
		return
	}
	select {
	case <-ctx.Done(): // the server had only paused
	case <-time.After(probePause):
		signal(c.unsubscribe)
	}
}

// evictable lets Redial close a dedicated connection whose reply is overdue, until stop is
// called. Silent connections can fill a small pool, which then has no room for a probe.
func (c *conn[C, R, D]) evictable(dedicated D) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	overdue := time.AfterFunc(evictTime, func() {
		defer close(stopped)
		select {
		case <-c.evict:
			dedicated.Close()
		case <-stopping:
		}
	})
	return func() {
		if !overdue.Stop() {
			close(stopping)
			<-stopped // once the connection is back in the pool, it is not ours to close
		}
	}
}

// signal wakes one receiver of ch, if any is waiting.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
