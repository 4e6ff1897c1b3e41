package main

import (
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

const (
	mainVariable = "LOCKCTL_TEST_RUN_MAIN"
	patience     = 30 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv(mainVariable) != "" {
		main()
	}
	// Children inherit a signal that is ignored, but not one that is caught.
	for _, sig := range []os.Signal{os.Interrupt, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	// The tests mostly wait for other processes. The command line can override this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// slow is t.Parallel for a test that waits for seconds.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it waits for seconds")
	}
	t.Parallel()
}

// site is where a test runs lockctl: a value for REDIS_URL, and a client that
// sees the same locks.
type site struct {
	t     *testing.T
	url   string
	env   []string
	rdb   redis.UniversalClient
	locks *locker.Client
}

// newSite starts a real server if there is one, and otherwise a miniredis.
func newSite(t *testing.T) *site {
	t.Helper()
	if redistest.Available() {
		return siteAt(t, redistest.Start(t).Addr)
	}
	return siteAt(t, redistest.Mini(t).Addr())
}

// siteAt is for one server, or for a Cluster if there are several.
func siteAt(t *testing.T, addrs ...string) *site {
	s := &site{t: t, url: strings.Join(addrs, ","), rdb: redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})}
	t.Cleanup(func() { s.rdb.Close() })
	s.locks = s.withPrefix("")
	return s
}

func (s *site) withPrefix(prefix string) *locker.Client {
	locks := locker.New(redisv9.New(s.rdb, redisstore.WithPrefix(prefix)))
	s.t.Cleanup(func() { locks.Close() })
	return locks
}

// in returns the site for a subtest.
func (s site) in(t *testing.T) *site {
	s.t = t
	return &s
}

// command returns lockctl, with none of the developer's settings.
func (s *site) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(s.t, err)
	cmd := exec.CommandContext(s.t.Context(), self, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LOCKCTL_") || strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "SHELL=/bin/sh", mainVariable+"=1", "LOCKCTL="+self, "GORACE=atexit_sleep_ms=0",
		"REDIS_URL="+s.url, "REDIS_SENTINEL_PASSWORD=")
	cmd.Env = append(cmd.Env, s.env...)
	return cmd
}

type result struct {
	code           int
	stdout, stderr string
}

func (s *site) lockctl(args ...string) result {
	return finish(s.t, s.command(args...))
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, err)
	return result{shellStatus(cmd.ProcessState), stdout.String(), stderr.String()}
}

// shellStatus returns what a shell would put in $?.
func shellStatus(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return exit.Signal + int(status.Signal())
	}
	return state.ExitCode()
}

// output runs lockctl, which must succeed without a complaint.
func (s *site) output(args ...string) string {
	s.t.Helper()
	r := s.lockctl(args...)
	require.Equal(s.t, result{stdout: r.stdout}, r)
	return r.stdout
}

// fails runs lockctl, which must exit with code and print only its reason.
func (s *site) fails(code int, reason string, args ...string) result {
	s.t.Helper()
	r := s.lockctl(args...)
	assert.Equal(s.t, code, r.code, r.stderr)
	assert.Regexp(s.t, `^lockctl: .*\n$`, r.stderr)
	assert.Contains(s.t, r.stderr, reason)
	assert.Empty(s.t, r.stdout)
	return r
}

func hold(t *testing.T, locks *locker.Client, key string, opts ...locker.LockOption) *locker.Lock {
	t.Helper()
	lock, err := locks.TryLock(t.Context(), key, append(opts, locker.WithTTL(time.Hour))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Unlock() }) // some tests break it
	return lock
}

func (s *site) info() locker.Info {
	s.t.Helper()
	info, err := s.locks.Inspect(s.t.Context(), "k")
	require.NoError(s.t, err)
	return info
}

func TestHelpHasExamplesAndNoPassword(t *testing.T) {
	t.Parallel()
	s := &site{t: t, url: "redis://:hunter2@" + redistest.Mini(t).Addr()}
	for _, args := range [][]string{{"--help"}, {"run", "-h"}, {"help"}, {"help", "run"}} {
		help := s.output(args...)
		assert.Contains(t, help, "lockctl run --no-wait --min-hold 5m lock:backup -- ./backup.sh")
		assert.Contains(t, help, "run [flags] <key> [--] <command>")
		assert.NotContains(t, help, "hunter2")
	}
}

func TestWrongUsageIsExplainedAndSendsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	s := &site{t: t, url: server.Addr()}
	expand := strings.NewReplacer("ADDR", server.Addr(), "CMD", os.Args[0], "EMPTY", "")
	for line, reason := range map[string]string{
		"":                                              "expected one of",
		"lsit":                                          `did you mean "list"`,
		"run k":                                         "KEY -- COMMAND",
		"run k -c true -- CMD":                          "one argument",
		"run -E 256 k -- CMD":                           "from 0 to 255",
		"run -x -s k -- CMD":                            "can't be used together",
		"run -o --wait-children k -- CMD":               "can't be used together",
		"run -q --verbose k -- CMD":                     "can't be used together",
		"run --once 1 -s k -- CMD":                      "can't be used together",
		"run --once 1 --permits 2 k -- CMD":             "can't be used together",
		"run --once 0 k -- CMD":                         "time to remember",
		"run --min-hold 2 --max-hold 1 k -- CMD":        "less than --min-hold",
		"break --force --fence 1 k":                     "can't be used together",
		"break --fence 0 k":                             "expected a fence",
		"list --cert no-such-file":                      "--cert",
		"list --cert-key k.pem":                         "needs --cert",
		"list --cluster --redis /no/such.sock":          "not a Unix socket",
		"list --lock-delay=-1":                          "--lock-delay: expected a duration",
		"list --lock-delay=400d":                        "a lock delay of",
		"doctor --ttl 0":                                "more than 0",
		"run k --":                                      "KEY -- COMMAND",
		"list --waiters --once":                         "can't be used together",
		"list --password-file hunter2":                  "cannot be opened: no such file",
		"run -- nice CMD":                               "KEY -- COMMAND",
		"run EMPTY -- CMD":                              "empty key",
		"run __locker:k -- CMD":                         "reserved",
		"run --wiat 1 k -- CMD":                         "unknown flag --wiat",
		"run --ttl 0 k -- CMD":                          "TTL of 0s",
		"run --ttl soon k -- CMD":                       "--ttl: expected a duration",
		"run --wait=-1 k -- CMD":                        "--wait: expected a duration",
		"run --wait 1 --no-wait k -- CMD":               "can't be used together",
		"run --shared --permits 2 k -- CMD":             "can't be used together",
		"run --permits 0 k -- CMD":                      "0 permits",
		"run --permits 0x2 k -- CMD":                    "--permits: expected a whole number",
		"run k --ttl -- CMD":                            "--ttl: expected a value",
		"list --cluster --redis ADDR,redis://:pw@ADDR":  "differs from the first",
		"list --sentinel m --redis ADDR --redis ADDR/1": "differs from the first",
		"list --replicas=-1":                            "-1 replicas",
		"list --prefix {":                               "hash tag",
		"list --redis EMPTY":                            "the host is missing",
		"list --redis ADDR,ADDR":                        "several addresses need",
		"list --cluster --quorum":                       "can't be used together",
		"list --cluster --redis ADDR/1":                 "only with database 0",
		"list --sentinel EMPTY":                         "name of a master",
		"list --quorum":                                 "at least 3",
		"list --quorum --redis ADDR,ADDR,ADDR":          "given twice",
		"list --prefix a --redis ADDR?prefix=b":         "given twice",
		"list --redis ADDR?quorum --cluster":            "only one of --cluster",
		"list --cacert no-such-file":                    "--cacert",
		"break --quorum --redis /no/a --redis /no/b --redis /no/c --fence 1 k": "without --fence",
	} {
		t.Run(line, func(t *testing.T) {
			args := strings.Fields(line)
			for i := range args {
				args[i] = expand.Replace(args[i])
			}
			s.in(t).fails(exit.Usage, reason, args...)
		})
	}
	assert.Zero(t, server.CommandCount())
}

func TestThereIsNoDefaultServer(t *testing.T) {
	t.Setenv("REDIS_URL", " ")
	_, err := new(serverFlags).parse()
	require.EqualError(t, err, "no server: give --redis or set REDIS_URL, or use --postgres or --mysql")
	assert.Equal(t, exit.Usage, exit.Code(err))
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "90": 90 * time.Second, "1.5": 1500 * time.Millisecond, ".25": 250 * time.Millisecond,
		"1d": 24 * time.Hour, "1.5D": 36 * time.Hour, "2d3h": 51 * time.Hour,
		"5min": 5 * time.Minute, "1w": 7 * 24 * time.Hour, "1h 30m": 90 * time.Minute, "2 Hours 5 secs": 2*time.Hour + 5*time.Second,
		"250ms": 250 * time.Millisecond, "+1µs": time.Microsecond,
		"0": 0, " 1H30M ": 90 * time.Minute,
	} {
		var d duration
		require.NoError(t, d.UnmarshalText([]byte(text)), text)
		assert.Equal(t, want, time.Duration(d), text)
	}
	for _, text := range []string{"", ".", "-1", "-1s", "1,5", "1.2.3", "d", "1d2", "1d-1h", "1 30", "1mo", "15251w", "1.2.3d", "106752d", "1m30", "NaN", "1e3", "99999999999999"} {
		assert.Error(t, new(duration).UnmarshalText([]byte(text)), text)
	}
}

func TestVersion(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--version", "-V"} {
		assert.Regexp(t, `^lockctl \S+\n$`, (&site{t: t}).output(flag))
	}
}

func TestCountsAreDecimal(t *testing.T) {
	var c count
	require.NoError(t, c.UnmarshalText([]byte(" 010 ")))
	assert.Equal(t, count(10), c)
}
