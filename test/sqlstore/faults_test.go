package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/mysqltest"
)

// behindProxy returns a DB whose connections go through a proxy of their own.
func (s *site) behindProxy() (*sql.DB, *faultproxy.Proxy) {
	p := faultproxy.StartMySQL(s.t, s.server.Addr)
	return s.openDSN(mysqltest.DSN(p.Addr, s.name)), p
}

// holdAll takes all of db's connections that are free, and returns how many.
func holdAll(t *testing.T, db *sql.DB) (n int) {
	for ; db.Stats().InUse < db.Stats().MaxOpenConnections; n++ {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	return n
}

func TestLocksGoOnWhenTheApplicationHasUsedUpItsDB(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		db := s.open("")
		db.SetMaxOpenConns(2)
		a, other := s.appOn(db), s.appOn(db)
		lock := a.lock(t, "key")
		other.requireBusy(t)
		require.Equal(t, 1, holdAll(t, db), "any number of stores set one connection aside")

		require.NoError(t, lock.Extend(t.Context(), time.Minute))
		require.NoError(t, lock.Unlock())
		other.requireFree(t)
		require.NoError(t, errors.Join(a.Close(), a.store.Close(), other.Close(), other.store.Close()))
		assert.Equal(t, 1, db.Stats().InUse)
	})
}

func TestNothingDeadlocksOnOneConnection(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		s.exec("CREATE TABLE payments (payer VARCHAR(10))")
		db := s.open("")
		db.SetMaxOpenConns(1)
		a := s.appOn(db)
		require.NoError(t, a.store.Migrate(t.Context()))
		together(8, func(i int) {
			_, _, err := a.pay(t.Context(), strconv.Itoa(i), time.Minute, func(string) {})
			assert.NoError(t, err)
		})
		assert.Equal(t, 1, s.number("SELECT COUNT(*) FROM payments"))
	})
}

func TestRenewalGetsPastAPoolOfSilentConnections(t *testing.T) {
	on(t, []database{mariaDB}, func(t *testing.T, s *site) {
		db, p := s.behindProxy()
		db.SetMaxIdleConns(16)
		var warm []*sql.Conn
		for range 16 {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			warm = append(warm, conn)
		}
		for _, conn := range warm {
			require.NoError(t, conn.Close())
		}
		store, req := s.storeOn(db), backend.AcquireRequest{Key: "key", Token: "token", TTL: time.Hour}
		_, err := store.Acquire(t.Context(), req)
		require.NoError(t, err)

		p.SilenceExisting()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.NoError(t, store.Extend(ctx, backend.ExtendRequest{Key: req.Key, Token: req.Token, TTL: req.TTL}))
		p.Cut() // or closing the DB would wait for its goodbyes
	})
}

// firstCommit matches the request with which a connection prepares its first commit.
func firstCommit(c faultproxy.Command) bool {
	return slices.ContainsFunc(c, func(word string) bool { return strings.Contains(word, "locker_commit") })
}

// A client loads a free key and stalls. Others take the key, and its row is swept. The stalled
// commit must then not grant the key with the fence that it had worked out.
func TestLateCommitOnASweptKeyGetsALargerFence(t *testing.T) {
	on(t, []database{mariaDB}, func(t *testing.T, s *site) {
		slow(t)
		db, p := s.behindProxy()
		held := p.HoldRequest(firstCommit)
		var late backend.AcquireResult
		answered := make(chan error, 1)
		go func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
			defer cancel()
			var err error
			late, err = s.storeOn(db).Acquire(ctx, backend.AcquireRequest{Key: "the key", Token: "late", TTL: time.Hour})
			answered <- err
		}()
		held.Wait(t)

		lock := s.app().lock(t, "the key")
		require.NoError(t, lock.Unlock())
		await(t, "the sweep", func() bool { return s.rows() == 0 })
		held.Release()
		require.NoError(t, <-answered)
		require.Equal(t, backend.Granted, late.Outcome)
		assert.Greater(t, late.Fence, lock.Fence())
	})
}

// Near clients change the key, and renew its first lease, many times during each round trip of the far one.
func TestFarClientGetsItsTurnAtAHotKey(t *testing.T) {
	on(t, []database{mariaDB}, func(t *testing.T, s *site) {
		ctx, stop := context.WithCancel(t.Context())
		var near sync.WaitGroup
		defer near.Wait()
		defer stop()
		first := s.app().lock(t, "key", locker.Shared(), locker.WithTTL(time.Hour))
		near.Go(func() {
			for ctx.Err() == nil {
				_ = first.Extend(ctx, time.Hour)
			}
		})
		var cycles atomic.Int64
		for range 2 {
			a := s.app()
			near.Go(func() {
				for ctx.Err() == nil {
					_ = a.Do(ctx, "key", func(context.Context) error { return nil }, locker.Shared())
					cycles.Add(1)
				}
			})
		}
		await(t, "the key to be hot", func() bool { return cycles.Load() > 20 })

		db, p := s.behindProxy()
		p.SetLatency(60 * time.Millisecond)
		far := s.storeOn(db)
		patient, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		for _, token := range []string{"a", "b", "c"} {
			res, err := far.Acquire(patient, backend.AcquireRequest{Key: "key", Token: token, TTL: time.Hour, Mode: backend.Mode{Shared: true}})
			require.NoError(t, err)
			require.Equal(t, backend.Granted, res.Outcome)
		}
	})
}

func TestBreakAndWatchWorkAcrossProcesses(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		lock, other := s.app().lock(t, "key", locker.WithTTL(time.Hour)), s.app()
		changes := make(chan struct{}, 10)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go other.store.Features().Watch(ctx, "key", func() { changes <- struct{}{} })
		<-changes

		require.NoError(t, other.Break(t.Context(), "key"))
		<-changes
		await(t, "the holder to be told", func() bool { return errors.Is(context.Cause(lock.Context()), locker.ErrLost) })
	})
}

// requireDelay requires that a lock delay keeps a client from a free key.
func (a app) requireDelay(t *testing.T, cause backend.DelayCause) {
	var delay *locker.DelayError
	await(t, "the lock delay", func() bool {
		_, err := a.TryLock(t.Context(), "key")
		require.ErrorIs(t, err, locker.ErrUnavailable)
		return errors.As(err, &delay)
	})
	assert.Equal(t, cause, delay.Cause)
}

func TestLockDelayFollowsAFailover(t *testing.T) {
	t.Parallel()
	for _, flavor := range []mysqltest.Flavor{mysqltest.MariaDB, mysqltest.MySQL} {
		t.Run(flavor.String(), func(t *testing.T) {
			slow(t)
			t.Parallel()
			primary := mysqltest.Start(t, flavor)
			replica := primary.StartReplica()
			s := siteOn(t, primary).migrated()
			db, p := s.behindProxy()
			holder, rival := s.appOn(db), s.appOn(db, sqlstore.WithLockDelay(time.Hour))
			kept := holder.lock(t, "kept", locker.WithTTL(time.Hour))
			replica.Disconnect()
			forgotten := holder.lock(t, "key", locker.WithTTL(time.Hour))
			rival.requireBusy(t)

			p.Retarget(replica.Addr)
			primary.Kill()
			await(t, "an answer from the replica", func() bool {
				err := forgotten.Extend(t.Context(), time.Hour)
				require.ErrorIs(t, err, locker.ErrUnavailable, "a replica's word for a loss does not count")
				return strings.Contains(err.Error(), "read-only")
			})

			replica.Promote()
			rival.requireDelay(t, backend.CauseFailover)
			await(t, "the holder to be told", func() bool { return errors.Is(context.Cause(forgotten.Context()), locker.ErrLost) })
			require.NoError(t, kept.Extend(t.Context(), time.Hour))

			newcomer := s.appOn(s.openDSN(replica.DSN(s.name)), sqlstore.WithLockDelay(time.Second))
			lock, err := newcomer.TryLock(t.Context(), "key")
			require.NoError(t, err, "a new client waits its delay out")
			assert.Greater(t, lock.Fence(), forgotten.Fence())
		})
	}
}

func TestLockDelayFollowsOnlyARestartThatMayLoseCommits(t *testing.T) {
	t.Parallel()
	for flush, delays := range map[string]bool{"1": false, "2": true} {
		t.Run("innodb_flush_log_at_trx_commit="+flush, func(t *testing.T) {
			slow(t)
			t.Parallel()
			server := mysqltest.Start(t, mysqltest.MariaDB, "innodb_flush_log_at_trx_commit="+flush)
			s := siteOn(t, server).migrated()
			a := s.app(sqlstore.WithLockDelay(time.Hour))
			lock := a.lock(t, "kept", locker.WithTTL(time.Hour))
			time.Sleep(time.Second) // a server tells its start in whole seconds
			server.Restart()

			if delays {
				a.requireDelay(t, backend.CauseRestart)
			} else {
				a.lock(t, "key")
			}
			require.NoError(t, lock.Extend(t.Context(), time.Hour))
		})
	}
}
