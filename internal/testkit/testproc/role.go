// Package testproc runs child processes that a test can talk to, kill and
// freeze: the test binary itself in a named role, or any other command.
//
//	func TestMain(m *testing.M) {
//		testproc.Main(testproc.Roles{"holder": holder}) // returns only in the parent
//		goleak.VerifyTestMain(m)
//	}
//
//	func holder(args []string) error {
//		fmt.Println("locked " + args[0])
//		_, err := testproc.ReadLine() // until the test sends a line
//		return err
//	}
//
//	func TestFrozenHolder(t *testing.T) {
//		p := testproc.Start(t, "holder", "stock:42")
//		key := p.Expect("locked")
//		p.Freeze()
//	}
//
// A process is killed when its test ends, and on Linux also when the test
// binary dies.
package testproc

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const roleVariable = "TESTPROC_ROLE"

// Roles maps names to the main functions of helper processes. A role talks to
// the test by printing lines and by [ReadLine]. If it returns an error, that
// goes to standard error and the process exits with status 1.
type Roles map[string]func(args []string) error

var (
	mainCalled bool
	stdin      = bufio.NewReader(os.Stdin)
)

// Main must be called first in TestMain. In a process made by [Start] it runs
// the role and exits; otherwise it returns at once.
func Main(roles Roles) {
	mainCalled = true
	name, ok := os.LookupEnv(roleVariable)
	if !ok {
		return
	}
	role, ok := roles[name]
	if !ok {
		fmt.Fprintf(os.Stderr, "testproc: unknown role %q\n", name)
		os.Exit(2)
	}
	if err := role(os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// ReadLine waits, in a role, for the next line from [Process.Send]. It returns
// io.EOF once the test has called [Process.Wait] or is gone.
func ReadLine() (string, error) {
	line, err := stdin.ReadString('\n')
	return strings.TrimSuffix(line, "\n"), err
}

// Start runs the test binary again, in a role that was given to [Main].
func Start(t testing.TB, role string, args ...string) *Process {
	t.Helper()
	// Without Main the child would run the tests, and start children in turn.
	require.True(t, mainCalled, "TestMain must call testproc.Main")
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, args...)
	// The race detector would otherwise add a second to every clean exit.
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	return start(t, role, cmd)
}
