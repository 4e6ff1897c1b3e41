// Package demotest runs an example as its user would, in a process of its own.
package demotest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/redistest"
)

const mainVariable = "DEMOTEST_RUN_MAIN"

// Main is the TestMain of an example whose main function is main.
func Main(m *testing.M, main func()) {
	if os.Getenv(mainVariable) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// Run runs the example with REDIS_URL set to url, whatever it is in the test's
// own environment, and returns all that it printed.
func Run(t *testing.T, url string, args ...string) (string, error) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), mainVariable+"=1", "REDIS_URL="+url, "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// Check runs the example on its embedded server and on a real one. Each time it
// must succeed and print a match for the regular expression want, and it must
// leave the real server as it found it. Under -short, only the first is run.
func Check(t *testing.T, want string) {
	t.Helper()
	succeeds := func(t *testing.T, url string) {
		output, err := Run(t, url)
		require.NoError(t, err, output)
		assert.Regexp(t, want, output)
	}
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		succeeds(t, "")
	})
	t.Run("redis-server", func(t *testing.T) {
		if testing.Short() {
			t.Skip("the embedded server has run it")
		}
		t.Parallel()
		const bystander = "locker-example:another-run:data:stock"
		server := redistest.Start(t, "--user", "example", "on", ">p@ss", "~locker-example:*", "&locker-example:*", "+@all", "-@dangerous")
		server.Do("SET", bystander, "untouched")

		succeeds(t, "redis://example:p%40ss@"+server.Addr)

		assert.Contains(t, server.Do("INFO", "commandstats").Val(), "cmdstat_evalsha", "the example used this server")
		assert.Equal(t, []any{bystander}, server.Do("KEYS", "*").Val())
		assert.Equal(t, "untouched", server.Do("GET", bystander).Val())
	})
}
