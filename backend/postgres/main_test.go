package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

const (
	// patience is how long a test waits for what should happen at once.
	patience = 30 * time.Second
	tick     = 10 * time.Millisecond
	// long is a lease that outlasts any test.
	long = 10 * time.Minute
)

var shared = pgtest.Shared{Settings: []string{"max_connections=300"}}

func TestMain(m *testing.M) {
	testproc.Main(testproc.Roles{"writer": writer, "recorder": recorder})
	goleak.VerifyTestMain(testserver.ThenStop(m, shared.Stop))
}

// site is a migrated schema of one test's own.
type site struct {
	t      testing.TB
	ctx    context.Context
	server *pgtest.Server
	schema string
	pool   *pgxpool.Pool // the superuser's, with the schema as its search path
	store  *postgres.Store
}

// newSite runs the test in parallel, on the shared server.
func newSite(t *testing.T) *site {
	t.Parallel()
	return siteOn(t, shared.Server(t))
}

func siteOn(t testing.TB, server *pgtest.Server) *site {
	t.Helper()
	s := &site{t: t, ctx: t.Context(), server: server, schema: "s" + rand.Text()}
	s.pool = pgtest.Pool(t, server.URL()+"&pool_max_conns=8&search_path=%22"+s.schema+"%22")
	require.NoError(t, postgres.Migrate(s.ctx, s.pool, postgres.WithSchema(s.schema)))
	s.store = s.open(server.URL())
	return s
}

// open returns another store on the site's schema. Its connections have the
// schema's name as their application_name.
func (s *site) open(url string, opts ...postgres.Option) *postgres.Store {
	return s.openPool(pgtest.Pool(s.t, url+"&application_name="+s.schema), opts...)
}

func (s *site) openPool(pool *pgxpool.Pool, opts ...postgres.Option) *postgres.Store {
	store := postgres.New(pool, append(opts, postgres.WithSchema(s.schema))...)
	s.t.Cleanup(func() { require.NoError(s.t, store.Close()) })
	return store
}

func (s *site) client(store *postgres.Store, opts ...locker.Option) *locker.Client {
	c := locker.New(store, append([]locker.Option{locker.WithOperationTimeout(patience)}, opts...)...)
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.pool.Exec(s.ctx, sql, args...)
	require.NoError(s.t, err)
}

func (s *site) number(query string, args ...any) (n int64) {
	s.t.Helper()
	require.NoError(s.t, s.pool.QueryRow(s.ctx, query, args...).Scan(&n))
	return n
}

// await waits until done, which runs on the test's goroutine.
func (s *site) await(what string, done func() bool) {
	s.t.Helper()
	for start := time.Now(); !done(); time.Sleep(tick) {
		require.Less(s.t, time.Since(start), patience, "waiting until %s", what)
	}
}

// wish returns a request of a new token for a long lease.
func wish(key string, mode backend.Mode) backend.AcquireRequest {
	return backend.AcquireRequest{Key: key, Token: rand.Text(), TTL: long, Mode: mode}
}

// queued is wish with a place in the queue.
func queued(key string, mode backend.Mode, address string) backend.AcquireRequest {
	req := wish(key, mode)
	req.Place = backend.Place{Address: address, Attempt: 1}
	return req
}

var (
	exclusive = backend.Mode{}
	reading   = backend.Mode{Shared: true}
)

func (s *site) acquire(req backend.AcquireRequest) backend.AcquireResult {
	s.t.Helper()
	res, err := s.store.Acquire(s.ctx, req)
	require.NoError(s.t, err)
	return res
}

// lease is a grant that a test got straight from the store.
type lease struct {
	backend.AcquireRequest
	fence int64
}

func (s *site) take(req backend.AcquireRequest) lease {
	s.t.Helper()
	res := s.acquire(req)
	require.Equal(s.t, backend.Granted, res.Outcome, "%q is granted", req.Key)
	return lease{req, res.Fence}
}

func (s *site) refuse(req backend.AcquireRequest) backend.AcquireResult {
	s.t.Helper()
	res := s.acquire(req)
	require.Equal(s.t, backend.Busy, res.Outcome, "%q is busy", req.Key)
	return res
}

func (s *site) extend(l lease) error {
	return s.store.Extend(s.ctx, backend.ExtendRequest{Key: l.Key, Token: l.Token, TTL: long, Fence: l.fence})
}

func (s *site) release(l lease) {
	s.t.Helper()
	require.NoError(s.t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: l.Key, Token: l.Token}))
}

// lapse lets a lease's time run out.
func (s *site) lapse(l lease) {
	s.t.Helper()
	s.exec("UPDATE leases SET expires = clock_timestamp() WHERE fence = $1", l.fence)
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
}

// leastPrivileges are the manual's.
var leastPrivileges = []string{
	"GRANT USAGE ON SCHEMA locker TO app",
	"GRANT EXECUTE ON FUNCTION locker.apply, locker.guard TO app",
}

// role creates a role with the schema's name, and returns its URL. In grants,
// locker stands for the schema and app for the role.
func (s *site) role(grants ...string) (url string) {
	s.t.Helper()
	name := `"` + s.schema + `"`
	s.exec("CREATE ROLE " + name + " LOGIN PASSWORD 'secret'")
	for _, grant := range grants {
		s.exec(strings.NewReplacer("locker", name, "TO app", "TO "+name).Replace(grant))
	}
	return strings.Replace(s.server.URL(), "postgres@", s.schema+":secret@", 1)
}

func receive[T any](t testing.TB, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(patience):
		require.FailNow(t, "nothing was received")
	}
	return value
}

// listen returns the wake-ups for an address, once the store hears them.
func (s *site) listen(store *postgres.Store, address string) <-chan backend.Wake {
	s.t.Helper()
	wakes := make(chan backend.Wake, 1<<14)
	var listening sync.WaitGroup
	s.t.Cleanup(listening.Wait)
	listening.Go(func() { store.Features().Listen(s.ctx, address, func(w backend.Wake) { wakes <- w }) })
	require.Zero(s.t, receive(s.t, wakes))
	return wakes
}

// woken waits for the wake-up of a token.
func (s *site) woken(wakes <-chan backend.Wake, token string) {
	s.t.Helper()
	for w := (backend.Wake{}); w.Token != token; {
		w = receive(s.t, wakes)
	}
}

// acquireAll sends requests together.
func (s *site) acquireAll(store *postgres.Store, reqs []backend.AcquireRequest) []backend.AcquireResult {
	s.t.Helper()
	results := make([]backend.AcquireResult, len(reqs))
	var answers sync.WaitGroup
	answers.Add(len(reqs))
	store.Features().Batch.Acquire(s.ctx, reqs, func(i int, res backend.AcquireResult, err error) {
		defer answers.Done()
		results[i] = res
		assert.NoError(s.t, err)
	})
	answers.Wait()
	return results
}

// padBatches has the server treat every batch as it treats a large one.
func (s *site) padBatches() {
	s.exec(fmt.Sprintf(`
		ALTER FUNCTION apply RENAME TO unpadded;
		CREATE FUNCTION apply(batch jsonb) RETURNS jsonb LANGUAGE sql AS $$
			SELECT answer || jsonb_build_object('replies', jsonb_path_query_array(answer, '$.replies[*] ? (@.id >= 0)'))
			FROM %q.unpadded(jsonb_set(batch, '{ops}', (batch -> 'ops') || '[{"id": -1}, {"id": -1}]')) answer
		$$`, s.schema))
}
