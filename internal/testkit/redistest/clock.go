package redistest

import (
	"context"
	_ "embed" // for the shim's source
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

//go:embed testdata/clock.c
var clockShim string

// A clock is a server's wall clock, as an offset from the machine's.
type clock struct {
	file   *os.File // the server has it mapped
	offset time.Duration
}

// CanStepClocks reports whether [StartWithClock] has what it needs: Linux and gcc.
func CanStepClocks() bool {
	_, err := exec.LookPath("gcc")
	return runtime.GOOS == "linux" && err == nil
}

// StartWithClock is [Start] for a server that has a wall clock of its own; see
// [Server.StepClock]. Unless [CanStepClocks], it skips the test, or fails if $CI
// is set.
func StartWithClock(t testing.TB, args ...string) *Server {
	t.Helper()
	if !CanStepClocks() && os.Getenv("CI") == "" {
		t.Skip("needs Linux and gcc to step a server's clock")
	}
	s := newServer(t)
	library, err := compile(clockShim)
	require.NoError(t, err)
	shim := s.writeFile("clock.so", library)

	file, err := os.OpenFile(s.writeFile("clock", make([]byte, 8)), os.O_WRONLY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	s.clock, s.env = &clock{file: file}, []string{"LD_PRELOAD=" + shim, "CLOCK_OFFSET_FILE=" + file.Name()}
	s.start(args)
	return s
}

// compile makes a shared library of C source.
func compile(source string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	library := filepath.Join(dir, "shim.so")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-o", library, "-x", "c", "-")
	gcc.Stdin = strings.NewReader(source)
	if output, err := gcc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("gcc: %w: %s", err, output)
	}
	return os.ReadFile(library)
}

// StepClock sets the server's wall clock forward by d, or back if d is negative.
// The clock stays so through a restart.
func (s *Server) StepClock(d time.Duration) {
	s.t.Helper()
	require.NotNil(s.t, s.clock, "%s was not started by StartWithClock", s.Addr)
	s.clock.offset += d
	// A running server could read half of the write.
	s.Freeze()
	_, err := s.clock.file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(s.clock.offset)), 0)
	s.Thaw()
	require.NoError(s.t, err)

	// Valkey reads the wall clock at most once a millisecond.
	await(s.t, "the step to take effect", func(ctx context.Context) error {
		earliest := time.Now().Add(s.clock.offset - time.Millisecond)
		got, err := s.Admin.Time(ctx).Result()
		if err != nil {
			return err
		}
		if latest := time.Now().Add(s.clock.offset); got.Before(earliest) || got.After(latest) {
			return fmt.Errorf("the server's time is %v, not %v", got, latest)
		}
		return nil
	})
}
