package postgressql

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// Of each case's two stores, one connects directly and the other through PgBouncer.
func TestConformance(t *testing.T) {
	slow(t)
	withEachDriver(t, func(s *site) {
		stores := adaptertest.TwoStores(s.store(s.db(s.server.URL())), s.store(s.db(s.pooled())))
		conformance.Run(s.T, stores, conformance.WithSharedStore(), conformance.WithLapseBound(0), conformance.WithoutWakeUps())
	})
}

func TestAllKindsOfStoreHandOneKeyToEachOther(t *testing.T) {
	withEachDriver(t, func(s *site) {
		native := postgres.New(pgtest.Pool(s, s.server.URL()), postgres.WithSchema(s.schema))
		s.Cleanup(func() { require.NoError(s, native.Close()) })
		narrow := s.db(s.server.URL())
		narrow.SetMaxOpenConns(1)
		stores := []*postgres.Store{native, s.store(narrow), s.store(s.db(s.pooled()))}

		holder, err := s.client(native).Lock(s.ctx, s.schema, locker.WithTTL(long))
		require.NoError(s, err)
		var waiters sync.WaitGroup
		served := make(chan int, 2*len(stores))
		for i := range cap(served) {
			locks := s.client(stores[i%len(stores)])
			waiters.Go(func() {
				assert.NoError(s, locks.Do(s.ctx, s.schema, func(context.Context) error {
					served <- i
					return nil
				}))
			})
			s.await("it waits", func() bool {
				state, err := native.Features().Inspect(s.ctx, backend.InspectRequest{Key: s.schema})
				return err == nil && state.Waiters == i+1
			})
		}
		assert.Empty(s, served)
		require.NoError(s, holder.Unlock())
		waiters.Wait()

		require.Len(s, served, cap(served))
		for i := range cap(served) {
			assert.Equal(s, i, <-served)
		}
	})
}

func TestMigrateFromManySessionsThroughPgBouncer(t *testing.T) {
	withEachDriver(t, func(s *site) {
		s.schema += "-new"
		db := s.db(s.pooled())
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() { assert.NoError(s, s.migrate(db)) })
		}
		all.Wait()
		assert.Zero(s, db.Stats().InUse)
		s.hold(s.store(db))
	})
}

func TestWhatTheServerWillKeepRefusingIsErrRefusedWithTheCure(t *testing.T) {
	withEachDriver(t, func(s *site) {
		refused := func(err error, cure string) {
			s.Helper()
			require.ErrorIs(s, err, locker.ErrRefused)
			require.ErrorContains(s, err, cure)
			assert.NotContains(s, err.Error(), "secret")
		}
		lock := func(url string) error {
			_, err := s.client(s.store(s.db(url))).Lock(s.ctx, "k")
			return err
		}
		s.server.Exec(fmt.Sprintf("CREATE ROLE %q LOGIN PASSWORD 'secret'", s.schema))
		url := strings.Replace(s.server.URL(), "postgres@", s.schema+":secret@", 1)
		wrongPassword := strings.Replace(url, "secret", "secret2", 1)

		refused(lock(url), "USAGE on schema")
		refused(lock(wrongPassword), "password")
		refused(lock(strings.Replace(url, "/postgres?", "/missing?", 1)), "database's name")
		refused(lock(url+"&no_such_parameter=1"), "parameters in the pool's URL")
		refused(lock(strings.Replace(s.pooled(), "/postgres?", "/missing?", 1)), "pooler's")
		s.schema += "-missing"
		refused(lock(url), "postgres.Migrate")
		refused(s.migrate(s.db(url)), "CREATE on the database")
		refused(s.migrate(s.db(wrongPassword)), "password")
	})
}

// sql.Open accepts any URL, so the store is the first to hear that it is wrong.
func TestMalformedURLIsRefusedAndItsPasswordIsNotShown(t *testing.T) {
	withEachDriver(t, func(s *site) {
		db := s.db("postgres://app:hunter%zz@" + s.server.Addr + "/postgres")
		_, err := s.store(db).Acquire(s.ctx, wish())
		for _, err := range []error{err, s.migrate(db)} {
			require.ErrorIs(s, err, backend.ErrRefused)
			require.NotContains(s, err.Error(), "hunter")
		}
	})
}
