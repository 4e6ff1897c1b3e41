package testproc_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/testproc"
)

func TestMain(m *testing.M) {
	testproc.Main(testproc.Roles{
		"echo": func(args []string) error {
			for line, err := testproc.ReadLine(); err == nil; line, err = testproc.ReadLine() {
				fmt.Println(args[0], line)
			}
			return nil
		},
		"fail": func([]string) error {
			fmt.Println("last words")
			return errors.New("out of luck")
		},
	})
	goleak.VerifyTestMain(m)
}

func TestTalk(t *testing.T) {
	p := testproc.Start(t, "echo", "heard")
	p.Send("two words")
	assert.Equal(t, "two words", p.Expect("heard"))
	require.NoError(t, p.Wait())
}

func TestFailure(t *testing.T) {
	p := testproc.Start(t, "fail")
	err := p.Wait()
	require.ErrorContains(t, err, "out of luck")
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit)
	assert.Equal(t, 1, exit.ExitCode())
	assert.Equal(t, "last words", p.Receive(), "output outlives the process")

	require.ErrorContains(t, testproc.Start(t, "typo").Wait(), `unknown role "typo"`)
}

func TestFreezeAndKill(t *testing.T) {
	p := testproc.Start(t, "echo", "heard")
	p.Freeze()
	p.Send("hello")
	_, err := p.Next(100 * time.Millisecond)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	p.Thaw()
	assert.Equal(t, "heard hello", p.Receive())

	p.Freeze()
	p.Kill()
	_, err = p.Next(time.Minute)
	require.ErrorIs(t, err, io.EOF)
}
