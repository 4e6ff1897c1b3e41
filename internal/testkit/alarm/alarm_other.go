//go:build !linux

package alarm

import "time"

// An Alarm sleeps as precisely as the runtime's timers allow.
type Alarm struct{}

// Sleep returns after d.
func (Alarm) Sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

// Close frees what Sleep has set up.
func (Alarm) Close() {}
