package postgres_test

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// oldSite has version 1 of the schema. Its owner is no superuser and keeps new
// functions to itself, and its clients have the least privileges.
type oldSite struct {
	*site
	app *pgxpool.Pool // one session, which keeps its plans through the migration
}

func newOldSite(t *testing.T) oldSite {
	t.Parallel()
	s := &site{t: t, ctx: t.Context(), server: shared.Server(t), schema: "Old-" + rand.Text()}
	s.pool = pgtest.Pool(t, s.server.URL()+"&pool_max_conns=8&search_path=%22"+s.schema+"%22")
	scripts, err := postgres.Migrations(postgres.WithSchema(s.schema))
	require.NoError(t, err)
	_, contents, _ := strings.Cut(scripts[0], "\n") // all but CREATE SCHEMA, to which the owner has no right
	s.server.Exec(fmt.Sprintf(`CREATE ROLE %[1]q; CREATE SCHEMA %[2]q AUTHORIZATION %[1]q; SET ROLE %[1]q;
		ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC; %[3]s`, "owner-"+s.schema, s.schema, contents))
	url := s.role(leastPrivileges...)
	s.store = s.open(url, postgres.WithLockDelay(long))
	return oldSite{s, pgtest.Pool(t, url+"&pool_max_conns=1")}
}

// oldRequest is a request as a client of version 1 sends it. The fields are JSON.
func (s oldSite) oldRequest(op string, req backend.AcquireRequest, fields string) string {
	key, token, _, _, _ := postgres.Names(s.schema, req.Key, req.Token, "")
	return fmt.Sprintf(`{"id": 0, "op": %q, "key": "\\x%x", "key_hash": "\\x%x", "token_hash": "\\x%x", "ttl": %d, "weight": 1, %s}`,
		op, req.Key, key, token, req.TTL.Microseconds(), fields)
}

type oldReply struct {
	Outcome string
	Fence   int64
}

// send calls the schema as a client of version 1 does, and checks the outcome.
func (s oldSite) send(op string, req backend.AcquireRequest, fields, outcome string) lease {
	s.t.Helper()
	var replies []oldReply
	err := s.app.QueryRow(s.ctx, fmt.Sprintf("CALL %q.run($1)", s.schema), pgx.QueryExecModeExec,
		"[["+s.oldRequest(op, req, fields)+"]]").Scan(&replies)
	if !assert.Len(s.t, replies, 1, "error: %v", err) {
		return lease{}
	}
	assert.Equal(s.t, outcome, replies[0].Outcome, "%s %q", op, req.Key)
	return lease{req, replies[0].Fence}
}

const (
	oldExclusive = `"mode": "exclusive"`
	oldWaiter    = oldExclusive + `, "channel": "c", "wake": "w"`
)

// contents returns the rows of each table of version 1.
func (s oldSite) contents() map[string]string {
	tables := make(map[string]string)
	const records = "(SELECT fence, expires, key_hash, token_hash, value FROM records) own_columns"
	for _, table := range []string{"leases", "places", "tombstones", records, "dismissals", "watches", "fences"} {
		var rows string
		require.NoError(s.t, s.pool.QueryRow(s.ctx, "SELECT string_agg(r::text, ' ' ORDER BY r::text) FROM (SELECT * FROM "+table+") r").Scan(&rows), table)
		tables[table] = rows
	}
	return tables
}

func TestOlderSchemaIsRefusedWithTheCureAndGrantsNothing(t *testing.T) {
	s := newOldSite(t)
	refused := func(store *postgres.Store) {
		_, err := s.client(store).Lock(s.ctx, "k")
		require.ErrorIs(t, err, locker.ErrRefused)
		require.ErrorContains(t, err, "older than this release")
		require.ErrorContains(t, err, "postgres.Migrate")
	}
	refused(s.store)
	refused(s.open(s.server.URL(), postgres.WithLockDelay(0)))
	assert.Zero(t, s.number("SELECT count(*) FROM leases"))
	s.exec(s.scripts()[1])
	s.take(wish("k", exclusive))
}

func (s oldSite) scripts() []string {
	scripts, err := postgres.Migrations(postgres.WithSchema(s.schema))
	require.NoError(s.t, err)
	return scripts
}

func TestAllThatAMigrationAddsBelongsToTheSchemasOwner(t *testing.T) {
	s := newOldSite(t)
	require.NoError(t, s.migrate(s.server.URL()))
	assert.EqualValues(t, 1, s.number(`SELECT count(DISTINCT owner) FROM (
		SELECT proowner, pronamespace FROM pg_proc UNION SELECT relowner, relnamespace FROM pg_class UNION SELECT typowner, typnamespace FROM pg_type
	) objects (owner, namespace) WHERE namespace = quote_ident($1)::regnamespace`, s.schema))
}

// Such a snapshot may lack a permit, which would then never be counted.
func TestMigrationRefusesAnOldSnapshot(t *testing.T) {
	s := newOldSite(t)
	tx := s.begin(pgx.RepeatableRead)
	s.execIn(tx, "SELECT 1")
	_, err := tx.Exec(s.ctx, s.scripts()[1])
	require.ErrorContains(t, err, "ISOLATION LEVEL")
}

func TestPermitsAddUpWhicheverVersionChangesThem(t *testing.T) {
	s := newOldSite(t)
	three, oldThree := backend.Mode{Permits: 3}, `"mode": "permits", "permits": 3`
	before := s.send("acquire", wish("k", three), oldThree, "granted")
	require.NoError(t, s.migrate(s.server.URL()))
	after, ours := s.send("acquire", wish("k", three), oldThree, "granted"), s.take(wish("k", three))
	s.refuse(wish("k", three))
	s.send("acquire", wish("k", three), oldThree, "busy")

	s.send("release", before.AcquireRequest, oldThree, "ok")
	s.take(wish("k", three))
	s.refuse(wish("k", three))

	s.lapse(ours)
	s.send("acquire", wish("k", three), oldThree, "granted")
	s.refuse(wish("k", three))

	s.send("release", after.AcquireRequest, `"linger": 60000000`, "ok")
	assert.Equal(t, after.fence, s.refuse(wish("k", three)).Holder.Fence, "the lease that now ends first")

	s.exec("TRUNCATE leases")
	assert.Zero(t, s.rowsOf("shares", "totals"))
}

func TestNextHeartbeatHandsOnAKeyThatVersion1Released(t *testing.T) {
	s := newOldSite(t)
	require.NoError(t, s.migrate(s.server.URL()))
	s.stopClock()
	theirs, waiter := s.send("acquire", wish("k", exclusive), oldExclusive, "granted"), waiting("k", exclusive, "a")
	s.refuse(waiter)

	s.send("release", theirs.AcquireRequest, oldExclusive, "ok")
	s.beat("a")

	s.send("acquire", wish("k", exclusive), oldExclusive, "busy")
	assert.Equal(t, []string{waiter.Token}, tokensOf(s.beat("a").Wakes))
	s.take(waiter)
}

func TestAllThatVersion1StoredOpensAfterTheMigration(t *testing.T) {
	s := newOldSite(t)
	s.exec("CREATE OR REPLACE FUNCTION place_life() RETURNS interval LANGUAGE sql IMMUTABLE AS $$ SELECT interval '1 hour' $$")
	holder := s.send("acquire", wish("k", exclusive), oldExclusive+`, "metadata": "\\x`+hex.EncodeToString([]byte("host"))+`"`, "granted")
	first, second := queued("k", exclusive, "a"), queued("k", exclusive, "a")
	s.send("acquire", first, oldWaiter, "busy")
	s.send("acquire", second, oldWaiter, "busy")
	reader := s.send("acquire", wish("read", reading), `"mode": "shared"`, "granted")
	permit := s.send("acquire", wish("permits", backend.Mode{Permits: 1}), `"mode": "permits", "permits": 1`, "granted")
	previous, claimant := s.send("acquire", wish("claimed", exclusive), oldExclusive, "granted"), queued("claimed", exclusive, "a")
	s.send("acquire", claimant, oldWaiter, "busy")
	s.send("release", previous.AcquireRequest, oldExclusive, "ok")
	lingering := s.send("acquire", wish("lingering", exclusive), oldExclusive, "granted")
	s.send("release", lingering.AcquireRequest, `"linger": 600000000`, "ok")
	worker := s.send("acquire", wish("once", exclusive), oldExclusive, "granted")
	s.send("acquire", wish("once", exclusive), oldWaiter+`, "once": true`, "busy")
	s.send("release", worker.AcquireRequest, `"tombstone": true, "remember": 600000000, "value": "\\x00ff"`, "ok")
	s.send("watch", wish("k", exclusive), `"channel": "c"`, "ok")
	s.exec("UPDATE tombstones SET expires = now() + interval '1 hour'")
	before := s.contents()

	require.NoError(t, s.migrate(s.server.URL()))

	assert.Equal(t, before, s.contents())
	for _, l := range []lease{holder, reader, permit} {
		require.NoError(t, s.extend(l))
		assert.Nil(t, s.refuse(wish(l.Key, exclusive)).Delay)
	}
	assert.Equal(t, "host", s.inspect("k").Holders[0].Metadata)
	s.take(wish("read", reading))
	s.refuse(wish(permit.Key, permit.Mode))
	s.refuse(wish("lingering", exclusive))
	s.take(claimant)
	assert.Equal(t, backend.AcquireResult{Outcome: backend.Done, Value: "\x00\xff"}, s.acquire(once(wish("once", exclusive))))
	listed, err := s.store.Features().ListRecords(s.ctx, backend.ListRequest{})
	require.NoError(t, err)
	assert.Empty(t, listed.States, "version 1 kept only the hash of a record's key")
	s.refuse(worker.AcquireRequest) // by its tombstone
	s.release(holder)
	s.send("acquire", second, oldWaiter, "busy")
	assert.Greater(t, s.send("acquire", first, oldWaiter, "granted").fence, worker.fence)
}

func TestClientsOfBothVersionsExcludeEachOther(t *testing.T) {
	s := newOldSite(t)
	require.NoError(t, s.migrate(s.server.URL()))
	theirs := s.send("acquire", wish("theirs", exclusive), oldExclusive, "granted")
	s.refuse(wish("theirs", exclusive))
	s.take(wish("ours", exclusive))
	s.send("acquire", wish("ours", exclusive), oldExclusive, "busy")

	// A client of version 1 has no lock delay, and cannot end another's.
	s.failOver()
	waiter := queued("theirs", exclusive, "a")
	s.refuse(waiter)
	s.send("release", theirs.AcquireRequest, oldExclusive, "ok")
	s.delayed(waiter)
	s.send("acquire", wish("free", exclusive), oldExclusive, "granted")
}

func TestMigrationWaitsForNoGuardAndFailsNoRequest(t *testing.T) {
	s := newOldSite(t)
	holder := s.send("acquire", wish("k", exclusive), oldExclusive, "granted")
	guarded := s.guarded(holder)
	slowRequest := s.begin(pgx.ReadCommitted)
	s.execIn(slowRequest, "LOCK leases, places, tombstones, records, dismissals, watches IN ROW EXCLUSIVE MODE")
	cycle := func() {
		l := s.send("acquire", wish("busy", exclusive), oldExclusive, "granted")
		s.send("acquire", l.AcquireRequest, oldExclusive, "granted")
		s.send("extend", holder.AcquireRequest, oldExclusive, "ok")
		s.send("release", l.AcquireRequest, oldExclusive, "ok")
	}
	cycle()

	migrated := make(chan error, 1)
	go func() { migrated <- postgres.Migrate(s.ctx, s.pool, postgres.WithSchema(s.schema)) }()
	s.await("the migration waits for the slow request", func() bool {
		return s.number("SELECT count(*) FROM pg_locks WHERE relation = 'leases'::regclass AND NOT granted") > 0
	})
	cycle() // which the migration lets pass
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for range 10 {
			cycle()
		}
	})
	require.NoError(t, slowRequest.Commit(s.ctx))
	require.NoError(t, receive(t, migrated))
	traffic.Wait()
	require.NoError(t, guarded.Commit(s.ctx))

	// A pooler may give a new client this session, whose plans date from version 1.
	s.send("acquire", wish("k", exclusive), oldExclusive, "busy")
	s.failOver()
	s.heartbeat(s.store)
	var answer string
	require.NoError(t, s.app.QueryRow(s.ctx, fmt.Sprintf("SELECT %q.apply($1) -> 'replies' -> 0", s.schema), pgx.QueryExecModeExec,
		`{"lock_delay": 600000000, "known_epoch": 0, "lane": "requests", "ops": [`+s.oldRequest("acquire", wish("free", exclusive), oldExclusive)+`]}`).Scan(&answer))
	var reply oldReply
	require.NoError(t, json.Unmarshal([]byte(answer), &reply))
	assert.Equal(t, "busy", reply.Outcome)
}
