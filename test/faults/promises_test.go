package faults

import (
	"flag"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/testproc"
)

var (
	seed    = flag.Uint64("seed", 1, "the seed of the workload and the faults")
	longRun = flag.Int("operations", 0, "go on until the topologies together have done this many operations")
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{})
	testproc.Main(testproc.Roles{"worker": runWorker})
	// A run waits for about half of its time. The command line can override this.
	_ = flag.Set("test.parallel", "4")
	// A closed go-redis client that has failed to dial sleeps for a second before it notices.
	goleak.VerifyTestMain(outlastingRefreshes{m}, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// outlastingRefreshes runs the tests, and then waits for rueidis and valkey-go. Their Cluster
// clients sleep before and after they read the slots again, even if they are closed.
type outlastingRefreshes struct{ *testing.M }

func (m outlastingRefreshes) Run() int {
	code, refresh := m.M.Run(), regexp.MustCompile(`\(\*call\)\.DelayDo|\(\*clusterClient\)\._refresh`)
	for start := time.Now(); time.Since(start) < patience; time.Sleep(10 * poll) {
		var stacks strings.Builder
		if err := pprof.Lookup("goroutine").WriteTo(&stacks, 1); err != nil || !refresh.MatchString(stacks.String()) {
			break
		}
	}
	return code
}

// A promise is what survives a fault, from the least to the most.
type promise int

const (
	// notApplicable means that the topology has no such fault, or that it is not
	// tried there.
	notApplicable promise = iota
	// twoMasters is fenceOnly, except that two masters issue fences, each by its
	// own clock, and in the same microsecond they issue the same one.
	twoMasters
	// fenceOnly means that a key that is held during the fault may be granted
	// again, with a larger fence. Later holds exclude each other as before.
	fenceOnly
	// forgetful is exclusion for a fault that loses data. A holder may lose its
	// lock, and is told before the next grant. Tickets and records of Once may go.
	forgetful
	// exclusion means that no two holders who were told that they have the lock
	// overlap. A paused holder may still act late, and the fence stops that.
	exclusion
)

var topologies = [...]struct {
	name  string
	start func(*testing.T) *deployment
	// A run on an SQL server keeps more than one core busy. Several at once would
	// overload a small machine, and lose locks for no fault in the table.
	alone bool
}{
	{"server", independent(1), false},
	{"durable server", independent(1, durable...), false},
	{"Sentinel", sentinel(0), false},
	{"Sentinel WithReplicas", sentinel(1), false},
	{"Cluster", cluster(0), false},
	{"Cluster WithReplicas", cluster(1), false},
	{"quorum", independent(3), false},
	{"durable quorum", independent(3, durable...), false},
	{"PostgreSQL", replicated(startPostgres(false)), true},
	{"PostgreSQL, sync standby", replicated(startPostgres(true)), true},
	{"MariaDB", replicated(startMariaDB), true},
}

// A fault is a glitch or a strike.
type fault struct {
	on     row
	name   string
	glitch glitch
	strike strike
}

type row [len(topologies)]promise

// promises says what each topology keeps under each fault. Durable servers
// write every change to disk before they answer, and the others keep nothing.
func promises() []fault {
	const X, L, F, T, o = exclusion, forgetful, fenceOnly, twoMasters, notApplicable
	return []fault{
		// The columns are the topologies: a server, Sentinel, Cluster and a
		// quorum, each plain and then durable or WithReplicas, PostgreSQL with
		// an asynchronous standby and with a synchronous one, and MariaDB.
		{row{X, X, X, X, X, X, X, X, X, X, X}, "connections cut", cutConnections, nil},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "latency", addLatency, nil},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "request dropped", dropRequest, nil},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "request late", delayRequest, nil},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "reply dropped", dropReply, nil},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "reply late", delayReply, nil},
		{row{X, X, X, X, X, X, o, o, X, X, o}, "wake-up dropped", dropWake, nil},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "holder silenced", nil, silenceHolder},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "holder frozen", nil, freezeHolder},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "holder killed", nil, killHolder},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "server frozen", nil, freezeServer},
		{row{X, X, X, X, X, X, X, X, X, X, X}, "server frozen under load", nil, freezeUnderLoad},
		{row{X, o, o, o, X, o, X, o, X, o, X}, "server frozen under a fleet", nil, freezeUnderFleet},
		{row{X, o, X, o, X, X, X, o, X, o, X}, "open connections silenced", nil, silenceConnections},
		{row{X, o, o, X, o, X, X, o, X, o, X}, "server full", nil, fillServer},
		{row{X, X, o, o, o, o, X, X, o, o, o}, "clock stepped back", nil, stepClockBack},
		{row{F, F, o, o, o, o, F, F, o, o, o}, "clock stepped forward", nil, stepClockForward},
		{row{L, X, L, L, L, L, L, X, X, X, X}, "server restarted", nil, restartServer},
		{row{o, o, L, X, L, X, o, o, L, X, L}, "failover to a late replica", nil, failOver},
		{row{o, o, T, X, o, o, o, o, T, X, T}, "failover from a live master", nil, splitBrain},
		{row{o, o, o, o, X, X, o, o, o, o, o}, "planned failover", nil, planFailover},
		{row{o, o, o, o, X, X, o, o, o, o, o}, "slot migrated", nil, migrateSlot},
		{row{L, L, L, L, L, L, L, L, o, o, o}, "locks evicted", nil, evictLocks},
	}
}

// slow marks a test that runs workers.
func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	slow(t)
	for column, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) {
			if !topology.alone {
				t.Parallel()
			}
			testTopology(t, topology.start(t), column)
		})
	}
}

func testTopology(t *testing.T, d *deployment, column int) {
	faults := slices.DeleteFunc(promises(), func(f fault) bool {
		return f.on[column] == notApplicable || strings.HasPrefix(f.name, "clock ") && !stepsClocks()
	})
	glitches := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.glitch == nil })
	strikes := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.strike == nil })

	pressure, between := light, 200
	if *longRun > 0 {
		pressure, between = heavy, 4000
	}
	r := start(t, d, orders{load: pressure})
	r.awaitProgress(keyName(0), "the start")
	r.startGlitches(glitches, 4*time.Second)

	for enough := false; !enough; {
		for _, i := range r.rng.Perm(len(strikes)) {
			r.awaitOperations(between)
			r.inflict(strikes[i], strikes[i].on[column])
		}
		r.locked(func() { enough = r.operations*len(topologies) >= *longRun })
	}
	for _, f := range glitches {
		r.await(f.name, func() bool { return r.struck[f.name] > 0 })
	}
	for _, name := range r.offered() {
		r.await(name+" to succeed", func() bool { return r.results[result{name, outcomeOK}] >= 5 })
	}
	r.stop()

	v, counters := r.judge()
	assert.Empty(t, v.broken)
	assert.Greater(t, v.checked, 100, "too few holds had to exclude others")
	outcomes := map[string]int{}
	for res, n := range r.results {
		outcomes[res.Outcome] += n
		assert.Contains(t, []string{outcomeOK, outcomeBusy, outcomeLost, outcomeUnavailable, outcomeFenced},
			res.Outcome, "%s, %d times", res.Operation, n)
	}
	assert.Equal(t, r.victims, r.results[result{"victim", outcomeFenced}], "every overtaken holder must be fenced off")
	assert.Positive(t, counters.lostUnfenced, "the faults must harm a counter that ignores fences")

	t.Logf("seed %d: %d operations answered, of %v", *seed, r.operations, outcomes)
	t.Logf("holds: %d checked, %d excused by a loss or Break, %d fences issued twice", v.checked, v.excused, v.twins)
	t.Logf("burdens: %+v", r.history.burdens)
	t.Logf("updates: %+v", counters)
	t.Logf("faults: %v", r.struck)
}

// offered names the operations that the deployment's workers do.
func (r *run) offered() (names []string) {
	store, closeStore := r.open(0)
	defer closeStore()
	for _, op := range operations {
		if op.offered(store.Features()) {
			names = append(names, op.name)
		}
	}
	if slices.Contains(names, "Detach") {
		names = append(names, "Resume")
	}
	return names
}
