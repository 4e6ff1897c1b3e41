package postgres_test

import (
	"testing"

	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// conform gives each case two stores, as two processes would have them.
func (s *site) conform(t *testing.T, url string, opts ...conformance.Option) {
	conformance.Run(t, adaptertest.TwoStores(s.open(url), s.open(url)),
		append(opts, conformance.WithSharedStore(), conformance.WithLapseBound(0))...)
}

// The role has the least privileges, and the worst defaults.
func TestConformance(t *testing.T) {
	s := newSite(t)
	url := s.role(leastPrivileges...)
	for _, setting := range []string{
		"default_transaction_isolation = serializable", "timezone = 'Pacific/Chatham'", "datestyle = 'SQL, DMY'",
		"intervalstyle = sql_standard", "bytea_output = escape", "search_path = ''", "standard_conforming_strings = off",
	} {
		s.exec(`ALTER ROLE "` + s.schema + `" SET ` + setting)
	}
	s.conform(t, url)
}

// Large batches take another way through the schema.
func TestConformanceInLargeBatches(t *testing.T) {
	slow(t)
	s := newSite(t)
	s.padBatches()
	s.conform(t, s.server.URL())
}

func TestConformanceThroughPgBouncer(t *testing.T) {
	slow(t)
	s := newSite(t)
	s.conform(t, pgtest.URL(s.server.StartBouncer(t)), conformance.WithoutWakeUps())
}
