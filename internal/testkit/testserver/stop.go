package testserver

import "testing"

// Tests are a package's tests, with the servers that they share.
type Tests struct {
	m     *testing.M
	stops []func()
}

// ThenStop wraps m so that Run calls stops after the last test. Pass the result to
// goleak.VerifyTestMain, so that shared servers stop before it searches for leaks.
func ThenStop(m *testing.M, stops ...func()) Tests { return Tests{m, stops} }

// Run is [testing.M.Run].
func (t Tests) Run() int {
	for _, stop := range t.stops {
		defer stop()
	}
	return t.m.Run()
}
