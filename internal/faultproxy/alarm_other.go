//go:build !linux

package faultproxy

import "time"

// An alarm sleeps as precisely as the runtime's timers allow.
type alarm struct{}

func (alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (alarm) close() {}
