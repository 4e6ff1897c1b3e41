package clock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestSuspendedTimeIsTheKernels(t *testing.T) {
	read := func(id int32) time.Duration {
		var ts unix.Timespec
		require.NoError(t, unix.ClockGettime(id, &ts))
		return time.Duration(ts.Nano())
	}
	assert.Equal(t, []int{unix.CLOCK_MONOTONIC, unix.CLOCK_BOOTTIME}, []int{clockMonotonic, clockBoottime})

	before := read(unix.CLOCK_MONOTONIC)
	total, ok := suspendedSinceBoot()
	boot, after := read(unix.CLOCK_BOOTTIME), read(unix.CLOCK_MONOTONIC)
	require.True(t, ok)
	assert.InDelta(t, boot-after, total, float64(after-before))
}

func TestThisMachineKeepsTimeFromZero(t *testing.T) {
	began := time.Now()
	machine := ThisMachine()
	require.NotNil(t, machine)
	time.Sleep(10 * time.Millisecond)
	monotonic, wall := machine.Read()
	suspended, elapsed := machine.Suspended(), time.Since(began)

	assert.GreaterOrEqual(t, monotonic, 10*time.Millisecond)
	assert.LessOrEqual(t, monotonic, elapsed)
	assert.InDelta(t, monotonic, wall, float64(elapsed))
	assert.InDelta(t, 0, suspended, float64(elapsed))
}

// A test that holds a lock for a year of fake time must not wake ten times a second.
func TestFakeTimeHasNoSuspends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(ThisMachine())
		time.Sleep(time.Hour)
		assert.Equal(t, time.Hour, c.Now())
		assert.Equal(t, time.Hour, c.Nap(time.Hour))
	})
}
