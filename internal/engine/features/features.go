// Package features decides which of a backend's features may be used.
package features

import "github.com/locker/locker/backend"

// Usable returns the features of b that have what they need. A wrapper that
// clears one feature need not know of all those that build on it.
func Usable(b backend.Backend) backend.Features {
	f := b.Features()
	if !f.Fences {
		f.Reserve, f.BreakFence = nil, nil
	}
	if !f.Shared {
		f.Downgrade = nil
	}
	if !f.Permits {
		f.Weights, f.Resizable = false, false
	}
	if !f.Once {
		f.Values, f.Fingerprints, f.Forget = false, false, nil
	}
	if !f.Values {
		f.Result = nil
	}
	if f.Listen == nil {
		f.QueueHeartbeat, f.Waiters = nil, nil
	}
	if f.Inspect == nil {
		f.Watch, f.Forget = nil, nil
	}
	if f.Forget == nil {
		f.ListRecords = nil
	}
	if f.Watch == nil || f.Listen == nil {
		f.WatchQueue = false
	}
	if f.Batch != nil && f.Batch.Of != b {
		f.Batch = nil
	}
	return f
}
