package compat

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/test/compat/peer"
)

// scenarios run on every store, twice: with the release as side a, and with it as side b.
var scenarios = map[string]func(t *testing.T, a, b side){
	"each kind of lock excludes the others":                eachKindOfLockExcludesTheOthers,
	"readers and permits hold together":                    readersAndPermitsHoldTogether,
	"a lease lapses beside the other versions":             aLeaseLapsesBesideTheOtherVersions,
	"LockAll excludes each of its keys":                    lockAllExcludesEachOfItsKeys,
	"a minimum hold outlasts unlock":                       aMinimumHoldOutlastsUnlock,
	"break evicts the other version's holders":             breakEvictsTheOtherVersionsHolders,
	"a ticket works once and keeps its fence":              aTicketWorksOnceAndKeepsItsFence,
	"weights count against the limit":                      weightsCountAgainstTheLimit,
	"the least of the holders' limits applies":             theLeastOfTheHoldersLimitsApplies,
	"a watch sees the other version's holders":             aWatchSeesTheOtherVersionsHolders,
	"waiters follow the other version's holder in order":   waitersFollowTheOtherVersionsHolderInOrder,
	"many waiters are served":                              manyWaitersAreServed,
	"contenders of every kind take turns":                  contendersOfEveryKindTakeTurns,
	"weights and limits take turns":                        weightsAndLimitsTakeTurns,
	"downgrade admits readers and not writers":             downgradeAdmitsReadersAndNotWriters,
	"LockAny waits in each queue":                          lockAnyWaitsInEachQueue,
	"local hand-off takes turns":                           localHandOffTakesTurns,
	"a ticket from a local hand-off keeps its fence":       aTicketFromALocalHandOffKeepsItsFence,
	"a record of Once dismisses waiters and later callers": aRecordOfOnceDismissesWaitersAndLaterCallers,
	"Once goes to the other version after a failure":       onceGoesToTheOtherVersionAfterAFailure,
	"records with and without a value are understood":      recordsWithAndWithoutAValueAreUnderstood,
}

func TestTheReleaseAndTodayShareAStore(t *testing.T) {
	released := release(t)
	plain, sharded := startRedis(t)
	for name, store := range map[string]store{"Redis": plain, "sharded Redis": sharded, "PostgreSQL": startPostgres(t)} {
		for order, versions := range map[string][2]version{"released first": {released, today}, "today first": {today, released}} {
			run := func(scenario string, test func(t *testing.T, a side, openB func() side)) {
				t.Run(name+"/"+order+"/"+scenario, func(t *testing.T) {
					t.Parallel()
					a := store(t, versions[0])
					test(t, a, func() side { return versions[1].open(t, a.config) })
				})
			}
			run("all that was stored is understood", allThatWasStoredIsUnderstood)
			for scenario, test := range scenarios {
				run(scenario, func(t *testing.T, a side, openB func() side) { test(t, a, openB()) })
			}
			run("a fingerprint is no part of the value", func(t *testing.T, a side, openB func() side) {
				old, current := a, openB()
				if order == "today first" {
					old, current = current, old
				}
				aFingerprintIsNoPartOfTheValue(t, old, current)
			})
			if name == "PostgreSQL" {
				run("a guard outlasts a break", aGuardOutlastsABreak)
			}
		}
	}
}

// A version opens a peer until the test ends, and returns a connection to it.
type version func(*testing.T, peer.Config) io.ReadWriteCloser

func (v version) open(t *testing.T, config peer.Config) side {
	s := side{t, rpc.NewClient(v(t, config)), v, config}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// release returns the version that runs the released code, in a process for each peer.
func release(t *testing.T) version {
	program := buildReleasedPeer(t)
	return func(t *testing.T, config peer.Config) io.ReadWriteCloser {
		arg, err := json.Marshal(config)
		require.NoError(t, err)
		conn, err := net.Dial("tcp", testproc.Command(t, exec.Command(program, string(arg))).Receive())
		require.NoError(t, err)
		return conn
	}
}

// today is the version that runs this tree's code.
func today(t *testing.T, config peer.Config) io.ReadWriteCloser {
	p, err := peer.Open(config)
	require.NoError(t, err)
	near, far := net.Pipe()
	served := make(chan error, 1)
	go func() { served <- peer.Serve(far, p) }()
	t.Cleanup(func() { assert.NoError(t, <-served) })
	return near
}

// A store gives a test an empty part of a server, and opens its first client.
type store func(*testing.T, version) side

// startRedis returns a store for each layout of keys. They give each test a database.
func startRedis(t *testing.T) (plain, sharded store) {
	addr := redistest.Start(t, "--databases", "256").Addr
	var databases atomic.Int64
	layout := func(sharded bool) store {
		return func(t *testing.T, first version) side {
			return first.open(t, peer.Config{RedisAddr: addr, RedisDB: int(databases.Add(1)), Sharded: sharded})
		}
	}
	return layout(false), layout(true)
}

// startPostgres returns a store that gives each test a schema. The first client
// creates it. Both then lock with only the privileges that the release's manual
// asks for, which are granted before the second client migrates.
func startPostgres(t *testing.T) store {
	server := pgtest.Start(t, "fsync=off", "max_connections=500")
	server.Exec("CREATE ROLE app LOGIN PASSWORD 'app'")
	owner := pgtest.Pool(t, server.URL())
	var schemas atomic.Int64
	return func(t *testing.T, first version) side {
		schema := fmt.Sprint("locks", schemas.Add(1))
		s := first.open(t, peer.Config{
			OwnerURL: server.URL(), AppURL: "postgres://app:app@" + server.Addr + "/postgres?sslmode=disable", Schema: schema,
		})
		_, err := owner.Exec(t.Context(), fmt.Sprintf(
			"GRANT USAGE ON SCHEMA %[1]s TO app; GRANT EXECUTE ON FUNCTION %[1]s.apply, %[1]s.guard TO app", schema))
		require.NoError(t, err)
		return s
	}
}
