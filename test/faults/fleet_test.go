package faults

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

const (
	// fleetSize is enough for each adapter to have clients with and without replica reads.
	fleetSize = 16
	// fleetPause is well within the 5.6 s that the default TTL allows for.
	fleetPause = 3 * time.Second
)

// A fleet is small clients with default options, each of which holds one lock through a
// fault that is no reason to lose it. Its network meets no glitches.
type fleet struct {
	run     *run
	network network
	members [fleetSize]member
}

type member struct {
	lock    *locker.Lock
	renewed atomic.Int64 // when, as a reading of now
	close   func()
}

// launch returns a fleet whose locks are in the slot of the key near.
func (r *run) launch(near string) *fleet {
	f := &fleet{run: r}
	var e endpoint
	f.network, e = r.behindProxies(r.t)
	var all sync.WaitGroup
	for i := range f.members {
		own := e
		own.ReplicaReads = r.cluster != nil && i/len(adapters.All)%2 == 1
		all.Go(func() { f.members[i].start(own, i, fmt.Sprintf("{%s}fleet:%d:%d", near, now(), i)) })
	}
	all.Wait()
	return f
}

func (m *member) start(e endpoint, adapter int, key string) {
	store, closeStore := e.open(adapter)
	locks := locker.New(store, locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventRenew && e.Err == nil {
			m.renewed.Store(int64(now()))
		}
	}))
	m.lock = must(locks.Lock(context.Background(), key, locker.WithWait(patience)))
	m.close = func() {
		_ = locks.Close()
		closeStore()
	}
}

// awaitRenewals waits until each lock has been renewed from now on, or lost.
func (f *fleet) awaitRenewals() {
	since := now()
	for i := range f.members {
		m := &f.members[i]
		await(f.run.t, "the fleet's renewals", func() bool { return time.Duration(m.renewed.Load()) > since || m.lock.Context().Err() != nil })
	}
}

// disband ends the fleet, and records its losses.
func (f *fleet) disband() {
	b := burden{Locks: fleetSize}
	var all sync.WaitGroup
	for i := range f.members {
		m := &f.members[i]
		if cause := context.Cause(m.lock.Context()); cause != nil {
			b.Lost, b.Cause = b.Lost+1, fmt.Sprintf("member %d of a fleet: %v", i, cause)
		}
		all.Go(func() {
			_ = m.lock.Unlock()
			m.close()
		})
	}
	all.Wait()
	f.network.each((*faultproxy.Proxy).Down)
	f.run.locked(func() { f.run.history.burdens = append(f.run.history.burdens, b) })
}

// freezeUnderFleet stops a server shortly before the fleet's renewals fall due.
func freezeUnderFleet(r *run, key string) {
	r.plant(r.endpoint, key)
	f, server := r.launch(key), r.serverOf(key)
	defer f.disband()
	time.Sleep(time.Second)
	server.Freeze()
	time.Sleep(fleetPause)
	server.Thaw()
	f.awaitRenewals()
}

// silenceConnections does what a NAT does when it forgets its table.
func silenceConnections(r *run, key string) {
	f := r.launch(key)
	defer f.disband()
	f.network.each((*faultproxy.Proxy).SilenceExisting)
	for _, s := range r.seats {
		s.network.each((*faultproxy.Proxy).SilenceExisting)
		defer s.network.each((*faultproxy.Proxy).Unsilence)
	}
	f.awaitRenewals()
}

// fillServer has the servers refuse every new connection. That begins before the
// fleet's clients would make the ones on which they listen.
func fillServer(r *run, key string) {
	f := r.launch(key)
	defer f.disband()
	for _, s := range r.servers {
		s.Do("CONFIG", "SET", "maxclients", "1")
		defer s.Do("CONFIG", "SET", "maxclients", "10000")
	}
	if r.primary != nil {
		defer takeAllConnections(r.primary)()
	}
	f.awaitRenewals()
}

// takeAllConnections returns once the server is full, and takes each connection that
// comes free until release is called.
func takeAllConnections(server database) (release func()) {
	ctx, cancel := context.WithCancel(context.Background())
	full := make(chan struct{})
	isFull := sync.OnceFunc(func() { close(full) })
	var taker sync.WaitGroup
	taker.Go(func() {
		for ctx.Err() == nil {
			if hangUp, err := server.connect(ctx); err == nil {
				defer hangUp()
			} else {
				isFull()
				sleep(ctx, 5*poll)
			}
		}
	})
	<-full
	return func() {
		cancel()
		taker.Wait()
	}
}

// planFailover has a Cluster's replica take over in agreement with its master, which stays
// up with all its connections.
func planFailover(r *run, key string) {
	r.plant(r.endpoint, key)
	f, replica := r.launch(key), r.replicaOf(r.t, r.masterOf(key))
	defer f.disband()
	replica.Do("CLUSTER", "FAILOVER")
	await(r.t, "the failover", func() bool { return r.masterOf(key) == replica })
	f.awaitRenewals()
}
