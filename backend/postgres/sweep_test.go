package postgres_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// sweepNow has the sweep look at every lease that there is, and go on until it is done.
func (s *site) sweepNow() {
	s.exec("UPDATE leases SET sweep_at = clock() - interval '1 second'")
	s.await("the sweep has seen all", func() bool {
		before := s.rows()
		s.store.SweepSoon()
		s.inspect("any key")
		return s.rows() == before && s.number("SELECT count(*) FROM leases WHERE sweep_at < clock()") == 0
	})
}

// keyTables are the tables whose rows each belong to a key.
var keyTables = []string{"leases", "shares", "totals", "queues", "waiters", "tombstones", "records", "recordings", "dismissed_waiters", "watches"}

func (s *site) rowsOf(tables ...string) (n int64) {
	for _, table := range tables {
		n += s.number("SELECT count(*) FROM " + table)
	}
	return n
}

// rows counts the rows of every table that can grow.
func (s *site) rows() int64 {
	return s.rowsOf(keyTables...) + s.rowsOf("addresses", "wakeups", "places", "dismissals")
}

func TestUnlockedKeysLeaveNoRows(t *testing.T) {
	s := newSite(t)
	for _, mode := range []backend.Mode{exclusive, reading, {Permits: 2}} {
		holder, waiter := s.take(wish("k", mode)), queued("k", exclusive, "a")
		s.refuse(waiter)
		s.release(holder)
		s.release(s.take(waiter))
	}
	assert.Zero(t, s.rowsOf(keyTables...))
}

func TestSweepDeletesWhatHasLapsedAndNothingElse(t *testing.T) {
	s := stoppedSite(t)
	for range 100 {
		key, address := rand.Text(), rand.Text()
		holder := s.take(wish(key, exclusive))
		s.joinAll(once(waiting(key, exclusive, address)), waiting(key, reading, address), waiting(key, exclusive, address))
		s.record(holder, key)
		require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: key, Token: holder.Token, Tombstone: true, Remember: long}))
	}
	s.acquireAll(s.store, many(2*stepSize, func() backend.AcquireRequest { return wish("crowded", backend.Mode{Permits: 1000}) }))
	s.exec(`
		INSERT INTO watches SELECT clock(), i::text::bytea, '' FROM generate_series(1, 2500) i;
		INSERT INTO dismissals VALUES (clock(), '');
		INSERT INTO places VALUES (DEFAULT, clock(), clock(), 'exclusive', NULL, 1, false, false, '', '', '', '', '')`)
	for _, table := range append([]string{"addresses", "wakeups"}, keyTables...) {
		require.Positive(t, s.rowsOf(table), table)
	}
	s.pass(time.Hour)
	holder, waiter := s.take(wish("in use", exclusive)), waiting("in use", exclusive, "a")
	s.refuse(waiter)
	s.pass(time.Minute)

	s.sweepNow()

	assert.EqualValues(t, 4, s.rows(), "a lease, a queue, a waiter and an address")
	require.NoError(t, s.extend(holder))
	assert.Equal(t, 1, s.inspect("in use").Waiters)
}

func TestSweepGoesOnByItselfUntilItIsDone(t *testing.T) {
	s := newSite(t)
	s.exec("INSERT INTO tombstones SELECT now(), i::text::bytea FROM generate_series(1, 3500) i")
	for range 4 {
		s.inspect("any key")
	}
	assert.Zero(t, s.rows())
}
