package compat

import (
	"net/rpc"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/test/compat/peer"
)

const (
	key = "lock:stock:42"

	// patience bounds the wait for anything that must happen.
	patience = 30 * time.Second
)

var (
	exclusive = peer.Request{Keys: []string{key}}
	shared    = peer.Request{Keys: []string{key}, Shared: true}
	permit    = peer.Request{Keys: []string{key}, Permits: 2}

	modes = map[string]peer.Request{"exclusive": exclusive, "shared": shared, "permits": permit}
)

// A side is a client of one version. The methods that return no error require
// that there is none.
type side struct {
	t *testing.T
	*rpc.Client
	version version
	config  peer.Config
}

// withHandOff opens another client of the same version, with local hand-off.
func (s side) withHandOff(turn time.Duration) side {
	config := s.config
	config.HandOff = turn
	return s.version.open(s.t, config)
}

func call[Reply, Arg any](s side, method string, arg Arg) (reply Reply, err error) {
	err = s.Call("Peer."+method, arg, &reply)
	return reply, err
}

func must[Reply, Arg any](s side, method string, arg Arg) Reply {
	s.t.Helper()
	reply, err := call[Reply](s, method, arg)
	require.NoError(s.t, err, "%s %+v", method, arg)
	return reply
}

func (s side) lock(r peer.Request) peer.Grant {
	s.t.Helper()
	return must[peer.Grant](s, "Lock", r)
}

func (s side) unlock(g peer.Grant) {
	s.t.Helper()
	must[bool](s, "Unlock", g)
}

func (s side) inspect() locker.Info {
	s.t.Helper()
	return must[locker.Info](s, "Inspect", key)
}

func requireError[Arg any](s side, want error, method string, arg Arg) {
	s.t.Helper()
	require.ErrorIs(s.t, s.Call("Peer."+method, arg, nil), want, "%s %+v", method, arg)
}

func (s side) requireBusy(r peer.Request) {
	s.t.Helper()
	requireError(s, peer.ErrBusy, "Lock", r)
}

// requireHolders requires that the side sees these fences on key, and no others.
func (s side) requireHolders(fences ...int64) {
	s.t.Helper()
	var got []int64
	for _, holder := range s.inspect().Holders {
		got = append(got, holder.Fence)
	}
	require.Equal(s.t, fences, got, "the holders' fences")
}

func (s side) await(what string, done func(locker.Info) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !done(s.inspect()); time.Sleep(5 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// start runs fn in the background. The result waits for it to succeed.
func start[T any](t *testing.T, fn func() (T, error)) (wait func() T) {
	var (
		v    T
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		v, err = fn()
	}()
	return func() T {
		t.Helper()
		<-done
		require.NoError(t, err)
		return v
	}
}

// queued is start, and returns once s sees that fn has joined the queue of key.
func queued[T any](s side, fn func() (T, error)) (wait func() T) {
	s.t.Helper()
	ahead := s.inspect().Waiters
	wait = start(s.t, fn)
	s.await("the call has a place", func(info locker.Info) bool { return info.Waiters > ahead })
	return wait
}

func (s side) enqueue(r peer.Request) (granted func() peer.Grant) {
	s.t.Helper()
	r.Wait = patience
	return queued(s, func() (peer.Grant, error) { return call[peer.Grant](s, "Lock", r) })
}
