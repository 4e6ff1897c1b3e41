package postgressql

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/pgtest"
)

func TestLocksGoOnWhenTheApplicationHasUsedUpTheRest(t *testing.T) {
	withEachDriver(t, func(s *site) {
		db := s.db(s.server.URL())
		db.SetMaxOpenConns(3)
		store := s.store(db)
		renew := s.hold(store)
		for range 2 {
			conn, err := db.Conn(s.ctx)
			require.NoError(s, err)
			s.Cleanup(func() { _ = conn.Close() })
		}

		require.NoError(s, renew())
		s.hold(store)

		require.NoError(s, store.Close())
		assert.Equal(s, 2, db.Stats().InUse)
		require.ErrorIs(s, renew(), locker.ErrInvalid)
	})
}

func TestOneConnectionServesTheStoreAndAGuardedTransaction(t *testing.T) {
	withEachDriver(t, func(s *site) {
		db := s.db(s.server.URL())
		db.SetMaxOpenConns(1)
		require.NoError(s, s.migrate(db))
		store := s.store(db)

		ran, err := s.client(store).Once(s.ctx, "k", long, func(ctx context.Context) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(s, err)
			require.NoError(s, store.RecordSQL(ctx, tx, "k", nil))
			return tx.Commit()
		})

		require.NoError(s, err)
		assert.True(s, ran)
	})
}

func TestRenewalsGetPastSilentConnectionsAndCloseWaitsForNone(t *testing.T) {
	withEachDriver(t, func(s *site) {
		proxy := faultproxy.StartPostgres(s, s.server.Addr)
		db := s.db(pgtest.URL(proxy.Addr))
		store := s.store(db)
		renew := s.hold(store)
		require.NoError(s, db.PingContext(s.ctx)) // which leaves the application one that is idle

		proxy.SilenceExisting()
		require.NoError(s, renew())
		s.hold(store)

		proxy.Silence()
		proxy.ResetCounts()
		renewed := make(chan error, 1)
		go func() { renewed <- renew() }()
		s.await("a statement is on its way", func() bool { return proxy.Count() > 0 })
		require.NoError(s, store.Close())
		require.Error(s, <-renewed)
		proxy.Unsilence()
	})
}

func TestServerThatIsDownAppliesNothingAndIsFoundAgain(t *testing.T) {
	withEachDriver(t, func(s *site) {
		proxy := faultproxy.StartPostgres(s, s.server.Addr)
		store := s.store(s.db(pgtest.URL(proxy.Addr)))
		renew := s.hold(store)

		proxy.Down()
		require.True(s, rpc.InDoubt(renew()), "on the connection that was cut")
		require.ErrorIs(s, renew(), backend.ErrNotApplied)

		proxy.Up()
		require.NoError(s, renew())
	})
}

func TestConnectionToAReadOnlyServerIsClosed(t *testing.T) {
	withEachDriver(t, func(s *site) {
		db := s.db(s.server.URL())
		db.SetMaxOpenConns(1)
		renew := s.hold(s.store(db))
		_, err := db.ExecContext(s.ctx, "SET default_transaction_read_only = on")
		require.NoError(s, err)

		err = renew()

		require.ErrorContains(s, err, "read-only")
		require.False(s, rpc.Final(err))
		require.NoError(s, renew())
	})
}

func TestCommitThatGaveUpOnItsStandbyIsNoGrant(t *testing.T) {
	slow(t)
	t.Parallel()
	server := pgtest.Start(t)
	var sites []*site
	for _, driver := range drivers {
		sites = append(sites, newSite(t, server, driver))
	}
	server.StartStandby().Kill()

	// On a slow machine a statement may be cancelled before its commit, so it is repeated
	// until one commits.
	for _, s := range sites {
		inDoubt := func(url string, timeout time.Duration) {
			db := s.db(url)
			db.SetMaxOpenConns(1) // so that a statement ends with its batch
			store, observer := s.store(db), s.store(s.db(server.URL()))
			s.await("a grant has committed on the primary alone", func() bool {
				ctx, cancel := context.WithTimeout(s.ctx, timeout)
				defer cancel()
				req, answered := wish(), make(chan error, 1)
				store.Features().Batch.Acquire(ctx, []backend.AcquireRequest{req}, func(_ int, _ backend.AcquireResult, err error) { answered <- err })
				err := <-answered
				require.Error(t, err)
				require.False(t, rpc.Final(err))
				state, err := observer.Features().Inspect(s.ctx, backend.InspectRequest{Key: req.Key})
				return err == nil && len(state.Holders) == 1
			})
		}
		inDoubt(server.URL()+"&statement_timeout=300", patience)
		inDoubt(server.URL(), time.Second)
	}
}
