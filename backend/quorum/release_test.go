package quorum_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

func TestNoOrphansAfterAFailedMinority(t *testing.T) {
	for name, test := range map[string]struct {
		atAcquire, atRelease fault
		noTombstones         bool
	}{
		"the acquire is slower than the release": {atAcquire: fault{acquireDelay: time.Second}, noTombstones: true},
		"the acquire arrives after its timeout":  {atAcquire: fault{acquireDelay: 2 * timeout, late: true}},
		"the acquire's reply is lost":            {atAcquire: fault{replyErr: errCut}},
		"the node is down for the release":       {atRelease: fault{err: errDown}},
		"the node is silent for the release":     {atRelease: fault{delay: forever}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				f.nodes[0].strip = func(f *backend.Features) { f.Tombstones = !test.noTombstones }
				f.set(test.atAcquire)
				f.grant("a")
				f.set(test.atRelease)
				assert.Zero(t, took(func() { require.NoError(t, f.release("a")) }))

				time.Sleep(5 * time.Second)
				f.set()
				time.Sleep(5 * time.Second)
				assert.Equal(t, []string{"-", "-", "-"}, f.holders())
				assert.Equal(t, 1, f.nodes[0].acquires)
			})
		})
	}
}

func TestNoOrphansAfterAGrantThatCameTooLate(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		slow := fault{acquireDelay: 95 * time.Millisecond}
		f.set(fault{}, slow, slow)
		_, err := f.client().TryLock(t.Context(), key, locker.WithTTL(100*time.Millisecond))
		require.ErrorIs(t, err, locker.ErrUnavailable)
		assert.Equal(t, []string{"-", "-", "-"}, f.holders())
	})
}

func TestUndoingAPartialGrantWaitsForItsNode(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.plant(1, "other", 0)
		f.plant(2, "other", 0)
		f.set(fault{delay: time.Millisecond}, fault{delay: 2 * time.Millisecond})
		_, err := f.client().TryLock(t.Context(), key)
		require.ErrorIs(t, err, locker.ErrBusy)
		assert.Equal(t, []string{"-", "other", "other"}, f.holders(), "the process may exit now")
	})
}

func TestAcquireIsNotBusyForAnEarlierReleaseThatIsOnItsWay(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Millisecond, timeout * 3 / 4} {
		inBubble(t, 3, func(t *testing.T, f *fleet) {
			f.grant("a")
			f.set(fault{delay: delay})
			require.NoError(t, f.release("a"))
			f.set(fault{}, fault{err: errDown})
			f.grant("b")
		})
	}
}

func TestReleaseIsJudgedByTheMajority(t *testing.T) {
	down := fault{err: errDown}
	for name, test := range map[string]struct {
		gone   []int
		faults []fault
		want   error
	}{
		"gone from a minority":           {gone: []int{0}},
		"gone from a majority":           {gone: []int{0, 1}, want: locker.ErrLost},
		"gone from a slow majority":      {gone: []int{0, 1}, faults: []fault{{}, {delay: time.Millisecond}}, want: locker.ErrLost},
		"gone from one, another down":    {gone: []int{0}, faults: []fault{{}, down}},
		"gone from one, another silent":  {gone: []int{0}, faults: []fault{{}, {delay: forever}}},
		"a majority is down":             {faults: []fault{down, down}, want: locker.ErrUnavailable},
		"a majority refuses":             {faults: []fault{{err: errRefused}, {err: errRefused}}, want: backend.ErrRefused},
		"gone from one, the others down": {gone: []int{0}, faults: []fault{{}, down, down}, want: locker.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				lock, err := f.client().Lock(t.Context(), key)
				require.NoError(t, err)
				f.set(test.faults...)
				for _, node := range test.gone {
					f.nodes[node].restart()
				}
				assert.Less(t, took(func() { require.ErrorIs(t, lock.Unlock(), test.want) }), timeout/4)
			})
		})
	}
}

func TestMinHoldSurvivesAResentRelease(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		lock, err := f.client().Lock(t.Context(), key, locker.WithMinHold(10*time.Second), locker.WithMetadata("a"))
		require.NoError(t, err)
		f.set(fault{err: errDown})
		require.NoError(t, lock.Unlock())
		time.Sleep(time.Second)
		f.set()

		time.Sleep(8900 * time.Millisecond)
		assert.Equal(t, []string{"a", "a", "a"}, f.holders())
		time.Sleep(200 * time.Millisecond)
		assert.Equal(t, []string{"-", "-", "-"}, f.holders())
	})
}
