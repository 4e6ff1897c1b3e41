package compat

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/test/compat/peer"
)

func init() { peer.WithFingerprint = locker.WithFingerprint }

var (
	work      = peer.Request{Keys: []string{key}, Wait: patience}
	gatedWork = peer.Request{Keys: []string{key}, Wait: patience, Gated: true}
)

func (s side) once(r peer.Request) func() (ran bool, err error) {
	return func() (bool, error) { return call[bool](s, "Once", r) }
}

// beginWork returns once the side is running the function of Once.
func (s side) beginWork() (ran func() bool) {
	s.t.Helper()
	ran = start(s.t, s.once(gatedWork))
	s.await("the work has begun", func(info locker.Info) bool { return len(info.Holders) == 1 })
	return ran
}

func aRecordOfOnceDismissesWaitersAndLaterCallers(t *testing.T, a, b side) {
	runner := a.beginWork()
	waiters := []func() bool{queued(b, b.once(work)), queued(a, a.once(work)), queued(b, b.once(work))}
	must[bool](a, "Finish", true)

	assert.True(t, runner())
	for _, ran := range waiters {
		assert.False(t, ran())
	}
	assert.False(t, must[bool](b, "Once", work))
	b.unlock(b.lock(exclusive))
}

func onceGoesToTheOtherVersionAfterAFailure(t *testing.T, a, b side) {
	runner := a.beginWork()
	next := queued(b, b.once(work))
	must[bool](a, "Finish", false)

	assert.True(t, runner())
	assert.True(t, next())
	assert.False(t, must[bool](a, "Once", work))
}

func (s side) onceValue(key, value string) peer.Answer {
	s.t.Helper()
	return must[peer.Answer](s, "OnceValue", peer.Request{Keys: []string{key}, Value: value})
}

func recordsWithAndWithoutAValueAreUnderstood(t *testing.T, a, b side) {
	require.Equal(t, peer.Answer{Value: "first", Ran: true}, a.onceValue(key, "first"))
	assert.False(t, must[bool](b, "Once", work))
	assert.Equal(t, peer.Answer{Value: "first"}, b.onceValue(key, "second"))

	must[bool](b, "Forget", key)
	assert.True(t, must[bool](a, "Once", work))
	assert.Equal(t, peer.Answer{}, b.onceValue(key, "third"))
}

func aFingerprintIsNoPartOfTheValue(t *testing.T, old, current side) {
	with := func(fingerprint, value string) peer.Request {
		return peer.Request{Keys: []string{key}, Fingerprint: fingerprint, Value: value}
	}
	for _, value := range []string{anyBytes, ""} {
		require.True(t, must[peer.Answer](current, "OnceValue", with("first", value)).Ran)
		assert.Equal(t, peer.Answer{Value: value}, old.onceValue(key, "again"))
		_, err := call[peer.Answer](current, "OnceValue", with("second", "again"))
		require.ErrorContains(t, err, locker.ErrMismatch.Error())

		must[bool](old, "Remember", with("", "replaced"))
		assert.Equal(t, peer.Answer{Value: "replaced"}, must[peer.Answer](current, "OnceValue", with("second", "again")))
		must[bool](current, "Forget", key)
	}

	// The release also finds such a record by waiting for it, and forgets it.
	gated := gatedWork
	gated.Fingerprint = "first"
	runner := start(t, current.once(gated))
	current.await("the work has begun", func(info locker.Info) bool { return len(info.Holders) == 1 })
	waiter := queued(old, old.once(work))
	must[bool](current, "Finish", true)
	assert.True(t, runner())
	assert.False(t, waiter())
	must[bool](old, "Forget", key)
	assert.True(t, must[peer.Answer](current, "OnceValue", with("second", "again")).Ran)
}
