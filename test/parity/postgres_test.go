package parity

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// barrierKey is watched, so that the test can send a notice behind all the others.
const barrierKey = "barrier"

func TestPostgresAsTimePasses(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t, pgtest.Start(t, "fsync=off").URL()+"&search_path=locker")
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	pg := &stoppedPostgres{Store: postgres.New(pool), pool: pool, barrier: make(chan struct{}, 1)}
	pg.exec(t, `
		CREATE TABLE test_clock AS SELECT timestamptz '2100-01-01' AS reading;
		CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT reading FROM locker.test_clock'`)

	var watching sync.WaitGroup
	t.Cleanup(func() {
		watching.Wait()
		require.NoError(t, pg.Close())
	})
	// The store replaces its connection to drop unused channels, and notices are lost
	// meanwhile. So the programs' channels stay in use between programs.
	for _, address := range addresses {
		watching.Go(func() { pg.Features().Listen(t.Context(), address, func(backend.Wake) {}) })
	}
	for _, key := range keys {
		watching.Go(func() { pg.Features().Watch(t.Context(), key, func() {}) })
	}
	watching.Go(func() { pg.Features().Watch(t.Context(), barrierKey, func() { pg.barrier <- struct{}{} }) })
	await(t, pg.barrier, "the call with which Watch starts")

	subject{timing: fakeTime, asksFirst: true, open: pg.open}.check(t)
}

// stoppedPostgres is a store on a schema whose clock moves only when the test moves it.
type stoppedPostgres struct {
	*postgres.Store
	pool    *pgxpool.Pool
	barrier chan struct{}
}

func (pg *stoppedPostgres) exec(t require.TestingT, sql string, args ...any) {
	_, err := pg.pool.Exec(context.Background(), sql, args...)
	require.NoError(t, err)
}

func (pg *stoppedPostgres) open(t *rapid.T) store {
	pg.exec(t, `
		DELETE FROM leases; DELETE FROM queues; DELETE FROM waiters; DELETE FROM tombstones; DELETE FROM records;
		DELETE FROM dismissed_waiters; DELETE FROM addresses; DELETE FROM wakeups; DELETE FROM pulse`)
	p := &postgresProgram{stoppedPostgres: pg, t: t}
	return store{Backend: p, pass: p.pass, settle: p.settle}
}

// postgresProgram is the store as one program sees it.
type postgresProgram struct {
	*stoppedPostgres
	t         *rapid.T
	advancing bool // a heartbeat has been sent since the store last settled
}

func (p *postgresProgram) Features() backend.Features {
	features := p.Store.Features()
	heartbeat := features.QueueHeartbeat
	features.QueueHeartbeat = func(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
		p.advancing = true
		heartbeat(ctx, reqs, done)
	}
	return features
}

// pass also moves the ends of the watches, which their watchers renew in real time.
func (p *postgresProgram) pass(d time.Duration) {
	p.exec(p.t, "WITH moved AS (UPDATE test_clock SET reading = reading + $1) UPDATE watches SET expires = expires + $1", d)
}

func (p *postgresProgram) settle() {
	for start := time.Now(); p.advancing; {
		err := p.pool.QueryRow(context.Background(), "SELECT EXISTS (SELECT FROM queues WHERE due <= clock())").Scan(&p.advancing)
		require.NoError(p.t, err)
		require.Less(p.t, time.Since(start), patience, "keys are still due after a heartbeat")
		if p.advancing {
			time.Sleep(time.Millisecond)
		}
	}
	// The store's one connection receives notifications in the order of their commits.
	p.exec(p.t, "SELECT pg_notify(channel, '') FROM watches WHERE key_hash = sha256($1)", []byte(barrierKey))
	await(p.t, p.barrier, "the barrier")
}
