package testserver

import "testing"

// Tests are a package's tests, with the servers that they share.
type Tests struct {
	m     *testing.M
	stops []func()
}

// ThenStop returns tests that stop their shared servers when they have run, and so before
// goleak.VerifyTestMain searches for leaks.
func ThenStop(m *testing.M, stops ...func()) Tests { return Tests{m, stops} }

// Run is [testing.M.Run].
func (t Tests) Run() int {
	for _, stop := range t.stops {
		defer stop()
	}
	return t.m.Run()
}
