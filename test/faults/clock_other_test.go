//go:build !linux && !darwin

package faults

import "time"

// now falls back on the wall clock, which must not be set during a run.
func now() time.Duration { return time.Duration(time.Now().UnixNano()) }
