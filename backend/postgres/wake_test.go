package postgres_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// bystander listens to channels as a role with no grants.
func (s *site) bystander(channels ...string) *pgx.Conn {
	conn, err := pgx.Connect(s.ctx, s.role())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	for _, channel := range channels {
		_, err := conn.Exec(s.ctx, "LISTEN "+channel)
		require.NoError(s.t, err)
	}
	return conn
}

func (s *site) overhear(conn *pgx.Conn) *pgconn.Notification {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	n, err := conn.WaitForNotification(ctx)
	require.NoError(s.t, err)
	return n
}

func TestNotificationsShowNoTokenAndGrantNothing(t *testing.T) {
	s := newSite(t)
	_, _, channel, _, _ := postgres.Names(s.schema, "k", "", "a")
	bystander, wakes := s.bystander(channel), s.listen(s.store, "a")
	holder, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "a")
	s.refuse(waiter)
	s.release(holder)
	assert.Equal(t, backend.Wake{Token: waiter.Token, Attempt: 1}, receive(t, wakes))
	payload := s.overhear(bystander).Payload
	assert.NotContains(t, payload, waiter.Token)

	for _, stray := range []string{"", "hello", waiter.Token, "AAAA" + payload, payload} {
		_, err := bystander.Exec(s.ctx, "SELECT pg_notify($1, $2)", channel, stray)
		require.NoError(t, err)
	}
	assert.Equal(t, backend.Wake{Token: waiter.Token, Attempt: 1}, receive(t, wakes), "only the copy arrives, as a hint")
}

// A commit that notifies queues behind every other that does.
func TestNothingIsNotifiedUnlessSomeoneWaitsOrWatches(t *testing.T) {
	s := newSite(t)
	_, _, wake, watch, breaks := postgres.Names(s.schema, "k", "", "a")
	bystander := s.bystander(wake, watch, breaks)
	for _, mode := range []backend.Mode{exclusive, reading} {
		req := queued("k", mode, "a")
		req.Once = true
		holder := s.take(req)
		require.NoError(t, s.extend(holder))
		s.refuse(wish("k", exclusive))
		require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: holder.Token, Tombstone: true}))
	}
	s.exec("SELECT pg_notify($1, 'the first')", wake)
	assert.Equal(t, "the first", s.overhear(bystander).Payload)
}

func TestWakeUpsAndWatchesResumeAfterTheConnectionsAreCut(t *testing.T) {
	s := newSite(t)
	wakes, changes := s.listen(s.store, "a"), make(chan struct{}, 100)
	go s.store.Features().Watch(s.ctx, "k", func() { changes <- struct{}{} })
	receive(t, changes)

	s.exec("DELETE FROM watches") // as a crash may
	s.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", s.schema)

	assert.Zero(t, receive(t, wakes), "waiters are to poll")
	assert.Zero(t, receive(t, wakes), "wake-ups may have been missed")
	receive(t, changes)
	holder, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "a")
	receive(t, changes)
	s.refuse(waiter)
	s.release(holder)
	s.woken(wakes, waiter.Token)
}

func TestWakeUpsResumeAfterUnusedChannelsAreDropped(t *testing.T) {
	s := newSite(t)
	wakes := s.listen(s.store, "a")
	ctx, leave := context.WithTimeout(s.ctx, patience)
	s.store.Features().Watch(ctx, "watched", leave)

	assert.Zero(t, receive(t, wakes), "the connection is replaced")
	assert.Zero(t, receive(t, wakes), "the next one hears")
	holder, waiter := s.take(wish("k", exclusive)), queued("k", exclusive, "a")
	s.refuse(waiter)
	s.release(holder)
	s.woken(wakes, waiter.Token)
}

func TestWaitersPollThroughPgBouncer(t *testing.T) {
	slow(t)
	s := newSite(t)
	url := pgtest.URL(s.server.StartBouncer(t))
	s.store = s.open(url)
	wakes := make(chan backend.Wake, 100)
	go s.store.Features().Listen(s.ctx, "a", func(w backend.Wake) { wakes <- w })
	s.take(wish("k", exclusive))
	waiter := queued("k", exclusive, "a")

	// That is long enough for the store to have tried to listen.
	for start := time.Now(); time.Since(start) < 3*time.Second; waiter.Place.Attempt++ {
		recheck := s.refuse(waiter).Recheck
		require.LessOrEqual(t, recheck, 100*time.Millisecond)
		time.Sleep(recheck)
	}
	assert.Empty(t, wakes)
	app := pgtest.Pool(t, url+"&default_query_exec_mode=exec")
	for range 8 {
		var left int
		require.NoError(t, app.QueryRow(s.ctx, "SELECT count(*) FROM pg_listening_channels()").Scan(&left))
		assert.Zero(t, left, "channels that would send the application's connections our notifications")
	}
}
