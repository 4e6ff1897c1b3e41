package sqlstore

import (
	"testing"

	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/testkit/adaptertest"
)

const (
	leastPrivileges = "SELECT, INSERT, UPDATE, DELETE, EXECUTE"
	// worstSession is all that a DSN can set and the store must not depend on.
	worstSession = "autocommit=0&completion_type=1&sql_mode=%27ANSI,NO_BACKSLASH_ESCAPES%27&time_zone=%27-11:30%27&loc=Asia%2FTokyo" +
		"&parseTime=true&clientFoundRows=true&sql_select_limit=1&sql_safe_updates=1&collation_connection=utf8mb3_unicode_ci"
)

// One store has the driver's defaults. The other has the least privileges, and the worst session.
func TestConformance(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		odd := "file:" + s.name // with no busy_timeout
		if s.server != nil {
			odd = s.user(leastPrivileges, worstSession)
		}
		conformance.Run(t, adaptertest.TwoStores(s.store(), s.storeOn(s.openDSN(odd))),
			conformance.WithSharedStore(), conformance.WithLapseBound(0), conformance.WithoutWakeUps())
	})
}
