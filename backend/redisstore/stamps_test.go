package redisstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/locker/locker/backend"
)

// A client that closes while a request is under way gets a stamp after its Listen has
// ended, or without ever listening.
func TestStampsOfAnAddressThatNeverListensAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s stamps
		s.note("CLOSED", stamp{count: 7})
		s.note("WAITING", stamp{count: 8})
		for range 2 {
			time.Sleep(backend.AddressMemory / 2)
			s.highest("WAITING", 0)
		}
		s.note("NEW", stamp{count: 1})

		for address, want := range map[string]int64{"CLOSED": 0, "WAITING": 8, "NEW": 1} {
			if got := s.highest(address, 0); got != want {
				t.Errorf("%s has the stamp %d, want %d", address, got, want)
			}
		}
	})
}
