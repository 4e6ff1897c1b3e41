package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/testproc"
)

// writer is a process that adds one to a counter under a guarded lock. It waits
// for the test before the guard and before the commit, and its transaction takes
// no notice of the lock's context.
func writer(args []string) error {
	ctx, url, schema := context.Background(), args[0], args[1]
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	store := postgres.New(pool, postgres.WithSchema(schema))
	lock, err := locker.New(store).Lock(ctx, "counter", locker.WithTTL(3*time.Second))
	if err != nil {
		return err
	}
	pause := func(where string) error {
		fmt.Println(where)
		_, err := testproc.ReadLine()
		return err
	}
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if err := pause("locked"); err != nil {
			return err
		}
		if err := store.Guard(context.WithoutCancel(lock.Context()), tx, "counter"); err != nil {
			return err
		}
		return increment(ctx, tx, schema, func() error { return pause("guarded") })
	})
	if errors.Is(err, locker.ErrLost) {
		fmt.Println("lost")
		return nil
	} else if err == nil {
		fmt.Println("committed")
	}
	return err
}

// increment reads and then writes, so that only the lock keeps it from losing
// another's update.
func increment(ctx context.Context, tx pgx.Tx, schema string, between func() error) error {
	table := pgx.Identifier{schema, "counter"}.Sanitize()
	var n int
	if err := tx.QueryRow(ctx, "SELECT n FROM "+table).Scan(&n); err != nil {
		return err
	}
	if err := between(); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "UPDATE "+table+" SET n = $1", n+1)
	return err
}

func (s *site) startWriter() *testproc.Process {
	s.exec("CREATE TABLE counter AS SELECT 0 AS n")
	p := testproc.Start(s.t, "writer", s.server.URL(), s.schema)
	p.Expect("locked")
	return p
}

func (s *site) incrementUnder(locks *locker.Client) error {
	return locks.Do(s.ctx, "counter", func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			if err := s.store.Guard(ctx, tx, "counter"); err != nil {
				return err
			}
			return increment(ctx, tx, s.schema, func() error { return nil })
		})
	})
}

func TestProcessStoppedBetweenGuardAndCommitKeepsTheKey(t *testing.T) {
	slow(t)
	s := newSite(t)
	p := s.startWriter()
	p.Send("go on")
	p.Expect("guarded")
	p.Freeze()
	s.await("its lease has lapsed", func() bool { return s.number("SELECT count(*) FROM leases WHERE expires < clock_timestamp()") == 1 })

	locks := s.client(s.store)
	_, err := locks.TryLock(s.ctx, "counter")
	require.ErrorIs(t, err, locker.ErrBusy)
	successor := make(chan error, 1)
	go func() { successor <- s.incrementUnder(locks) }()
	s.await("the successor waits", func() bool { return s.inspect("counter").Waiters == 1 })

	p.Thaw()
	p.Send("go on")
	p.Expect("committed")
	require.NoError(t, receive(t, successor))
	assert.EqualValues(t, 2, s.number("SELECT n FROM counter"))
}

func TestProcessStoppedBeforeTheGuardWritesNothing(t *testing.T) {
	slow(t)
	s := newSite(t)
	p := s.startWriter()
	p.Freeze()

	require.NoError(t, s.incrementUnder(s.client(s.store)))

	p.Thaw()
	p.Send("go on")
	p.Expect("lost")
	assert.EqualValues(t, 1, s.number("SELECT n FROM counter"))
}

// addOnce adds one to the counter exactly once, and records who did. It calls pause before
// the commit and after it.
func addOnce(ctx context.Context, pool *pgxpool.Pool, schema, name string, pause func(where string) error) (by []byte, err error) {
	store := postgres.New(pool, postgres.WithSchema(schema))
	locks := locker.New(store, locker.WithOperationTimeout(patience))
	defer func() { err = errors.Join(err, locks.Close(), store.Close()) }()
	by, _, err = locks.OnceValue(ctx, "counter", long, func(ctx context.Context) ([]byte, error) {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := store.Record(ctx, tx, "counter", []byte(name)); err != nil {
				return err
			}
			if err := increment(ctx, tx, schema, func() error { return nil }); err != nil {
				return err
			}
			return pause("recorded")
		})
		if err != nil {
			return nil, err
		}
		return []byte(name), pause("committed")
	}, locker.WithTTL(long))
	return by, err
}

// recorder is a process that calls addOnce, and waits for the test at each pause.
func recorder(args []string) error {
	pool, err := pgxpool.New(context.Background(), args[0])
	if err != nil {
		return err
	}
	_, err = addOnce(context.Background(), pool, args[1], "the killed", func(where string) error {
		fmt.Println(where)
		_, err := testproc.ReadLine()
		return err
	})
	return err
}

func TestProcessKilledAroundItsCommitHasItsWorkDoneExactlyOnce(t *testing.T) {
	slow(t)
	t.Parallel()
	for when, worker := range map[string]string{"before": "the waiter", "after": "the killed"} {
		t.Run(when, func(t *testing.T) {
			s := newSite(t)
			s.exec("CREATE TABLE counter AS SELECT 0 AS n")
			p := testproc.Start(t, "recorder", s.server.URL(), s.schema)
			p.Expect("recorded")
			workers := make(chan string, 2)
			add := func(name string) {
				by, err := addOnce(s.ctx, s.pool, s.schema, name, func(string) error { return nil })
				if err != nil {
					by = []byte(err.Error())
				}
				workers <- string(by)
			}
			go add("the waiter")
			s.await("it waits", func() bool { return s.inspect("counter").Waiters == 1 })
			dying := lease{fence: s.inspect("counter").Holders[0].Fence}

			if when == "after" {
				p.Send("go on")
				p.Expect("committed")
			}
			p.Kill()
			s.lapse(dying)

			assert.Equal(t, worker, receive(t, workers))
			add("a latecomer")
			assert.Equal(t, worker, receive(t, workers))
			assert.EqualValues(t, 1, s.number("SELECT n FROM counter"))
		})
	}
}
