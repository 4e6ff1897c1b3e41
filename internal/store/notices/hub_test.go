package notices

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const noGate = ""

func TestChannelsShareAConnectionThatEndsWithTheLastListener(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		var ears []*ear
		for i := range 100 {
			ears = append(ears, s.listen(t, strconv.Itoa(i/2)))
		}
		time.Sleep(time.Hour)
		for i := range 50 {
			s.publish(strconv.Itoa(i))
		}
		assert.Equal(t, 50+120, s.tally().commands, "one for each channel, and one for each ping")
		for _, e := range ears {
			assert.Equal(t, []bool{true}, e.told())
			assert.EqualValues(t, 1, e.messages.Load())
			e.stop()
		}
		assert.Equal(t, tally{dials: 1, commands: 170}, s.tally())
		assert.Equal(t, []bool{true}, s.listen(t, "later").told())
	})
}

func TestListenersOutlastTheirConnection(t *testing.T) {
	for name, fault := range map[string]func(*link){
		"cut":            func(l *link) { close(l.cut) },
		"frozen":         func(l *link) { l.frozen = true },
		"failed command": func(l *link) { l.answer("", errors.New("LOADING")) },
		"slow to close":  func(l *link) { l.frozen, l.linger = true, time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, noGate, func(t *testing.T, s *server) {
				e := s.listen(t, "a")
				s.each(fault)
				time.Sleep(35 * time.Second)
				s.publish("a")
				assert.Equal(t, []bool{true, false, true}, e.told())
				assert.EqualValues(t, 1, e.messages.Load())
			})
		})
	}
}

func TestConnectionsThatWillNotCloseDoNotPileUp(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		s.listen(t, "a")
		for range 10 {
			s.each(func(l *link) { l.frozen, l.linger = true, time.Hour })
			time.Sleep(time.Minute)
		}
		assert.Equal(t, maxConnections, s.tally().open)
	})
}

func TestTheLastListenerDoesNotWaitForASlowClose(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		time.AfterFunc(time.Millisecond, func() { s.each(func(l *link) { l.linger = time.Hour }) })
		start := time.Now()
		s.hub.Listen(ctx, "a", func(bool) {}, func(string) {})
		assert.Equal(t, time.Second+closeTime, time.Since(start))
	})
}

func TestFailedConnectionsBackOff(t *testing.T) {
	for err, dials := range map[error]int{errors.New("no route"): 35, errForbidden: 2} {
		run(t, noGate, func(t *testing.T, s *server) {
			s.dialErr = err
			e := s.listen(t, "a")
			time.Sleep(time.Minute - time.Millisecond)
			assert.Equal(t, dials, s.tally().dials, err)
			assert.Empty(t, e.told())

			s.with(func() { s.dialErr = nil })
			assert.LessOrEqual(t, s.checkUntil("a", true), maxPause)
		})
	}
}

func TestARefusedChannelIsRequestedAgainAndDisturbsNoOther(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		s.forbidden = "secret"
		allowed, refused := s.listen(t, "a"), s.listen(t, "secret")
		assert.Equal(t, time.Minute, s.checkUntil("secret", true))
		assert.Empty(t, refused.told())

		s.with(func() { s.forbidden = "" })
		time.Sleep(30 * time.Second)
		assert.Equal(t, []bool{true}, refused.told())
		assert.Equal(t, []bool{true}, allowed.told())
		assert.Equal(t, 1, s.tally().dials)
	})
}

func TestOnlyAQuietChannelThatIsCheckedIsProbed(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		s.listen(t, "a")
		time.Sleep(time.Minute)
		require.True(t, s.hub.Hears("a"))
		assert.Zero(t, s.tally().probes, "nobody checks it")

		require.Equal(t, time.Minute, s.checkUntil("a", false))
		assert.Equal(t, 15, s.tally().probes, "600 checks")

		for range 60 {
			s.publish("a")
			s.hub.Check("a")
			time.Sleep(time.Second)
		}
		assert.Equal(t, 15, s.tally().probes, "its messages show that it works")
	})
}

func TestADeafConnectionIsFoundAndReplaced(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		e := s.listen(t, "a")
		s.publish("a")
		s.each(func(l *link) { l.deaf = true })
		assert.Equal(t, 5*time.Second, s.checkUntil("a", false))
		assert.Equal(t, []bool{true, false}, e.told())

		time.Sleep(deafTime)
		assert.Equal(t, []bool{true}, e.told())
		assert.Equal(t, 2, s.tally().dials)
	})
}

func TestOneLostProbeDoesNotCostTheConnection(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		s.probeErr = errors.New("one master is down")
		e := s.listen(t, "a")
		s.hub.Check("a")
		time.Sleep(reviewTime)
		require.Equal(t, 1, s.tally().probes)
		s.with(func() { s.probeErr = nil })
		time.Sleep(time.Minute)
		assert.Equal(t, []bool{true, false, true}, e.told())
		assert.Equal(t, 1, s.tally().dials)
	})
}

func TestARefusedProbeMutesTheChannelAndKeepsTheConnection(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		s.probeErr = errForbidden
		e := s.listen(t, "a")
		assert.Equal(t, reviewTime, s.checkUntil("a", false))
		assert.Equal(t, time.Minute, s.checkUntil("a", true))
		assert.Equal(t, 16, s.tally().probes)

		s.with(func() { s.probeErr = nil })
		assert.LessOrEqual(t, s.checkUntil("a", true), quietTime)
		assert.Equal(t, []bool{true, false, true}, e.told())
		assert.Equal(t, 1, s.tally().dials)
	})
}

func TestNothingIsSubscribedUntilAProbeArrivesOnTheGate(t *testing.T) {
	run(t, "gate", func(t *testing.T, s *server) {
		s.pooler = true
		first := s.listen(t, "a")
		second := s.listen(t, "b")
		assert.Equal(t, []string{"gate"}, s.tally().channels)
		time.Sleep(10 * time.Minute)
		seen := s.tally()
		assert.Equal(t, seen.dials, seen.commands, "only the gate was subscribed")
		assert.Less(t, seen.dials, 30)
		assert.Empty(t, first.told())

		s.with(func() { s.pooler = false })
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"a", "b", "gate"}, s.tally().channels)
		assert.Equal(t, []bool{true}, second.told())

		s.each(func(l *link) { l.deaf = true })
		s.hub.Check("gate")
		time.Sleep(2*reviewTime + deafTime)
		assert.Equal(t, []bool{false, true}, second.told(), "a deaf gate costs the connection")
	})
}

func TestUnusedChannelsDoNotPileUp(t *testing.T) {
	for gate, want := range map[string][]string{noGate: {"stays"}, "gate": {"gate", "stays"}} {
		run(t, gate, func(t *testing.T, s *server) {
			s.listen(t, "stays")
			for i := range 500 { // fifty a second
				s.listen(t, strconv.Itoa(i)).stop()
				time.Sleep(20 * time.Millisecond)
				seen := s.tally()
				require.LessOrEqual(t, len(seen.channels), 102)
				require.Equal(t, 1, seen.open)
				require.True(t, s.hub.Hears("stays"), "a replacement does not back off")
			}
			time.Sleep(time.Hour)
			assert.Equal(t, want, s.tally().channels)
			assert.Equal(t, 6, s.tally().dials, "a new one after every two seconds of churn")
		})
	}
}

func TestOneUnusedChannelAmongManyGoesLater(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		s.listen(t, "a")
		s.listen(t, "b")
		s.listen(t, "c").stop()
		time.Sleep(unusedTime - time.Millisecond)
		assert.Equal(t, 1, s.tally().dials)
		time.Sleep(time.Millisecond)
		assert.Equal(t, []string{"a", "b"}, s.tally().channels)
	})
}

func TestCloseEndsTheConnectionForGood(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		e := s.listen(t, "a")
		s.hub.Close()
		s.with(func() { assert.Empty(t, s.links) })
		assert.Equal(t, []bool{true, false}, e.told())
		e.stop()
		assert.Empty(t, s.listen(t, "b").told())
		assert.Equal(t, 1, s.tally().dials)
	})
}

func TestAWatchIsMarkedWhileItHears(t *testing.T) {
	run(t, noGate, func(t *testing.T, s *server) {
		var marks, changes atomic.Int32
		var failing atomic.Bool
		after := func(d time.Duration) [2]int32 {
			time.Sleep(d)
			synctest.Wait()
			return [2]int32{marks.Swap(0), changes.Swap(0)}
		}
		go s.hub.Watch(t.Context(), "key", func(context.Context) error {
			marks.Add(1)
			if failing.Load() {
				return errors.New("timeout")
			}
			return nil
		}, func() { changes.Add(1) })
		assert.Equal(t, [2]int32{1, 1}, after(0), "it has begun to hear")

		s.publish("key")
		assert.Equal(t, [2]int32{3, 1}, after(MarkLife), "only the message is a change")

		failing.Store(true)
		assert.Equal(t, [2]int32{3, 0}, after(markAgain+2*markRetry))
		failing.Store(false)
		assert.Equal(t, [2]int32{1, 1}, after(markRetry), "the mark may have lapsed")

		s.with(func() { s.dialErr = errors.New("no route") })
		s.each(func(l *link) { close(l.cut) })
		assert.Equal(t, [2]int32{0, 0}, after(time.Minute))
		s.with(func() { s.dialErr = nil })
		assert.Equal(t, [2]int32{1, 1}, after(maxPause), "it hears again")
	})
}
