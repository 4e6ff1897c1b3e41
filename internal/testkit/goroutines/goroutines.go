// Package goroutines counts goroutines exactly.
package goroutines

import "runtime"

// Count returns the number of goroutines. [runtime.NumGoroutine] can include many that have
// ended, because it does not stop the world. GoroutineProfile does stop it, and returns the
// count even if its buffer is too small.
func Count() int {
	n, _ := runtime.GoroutineProfile(make([]runtime.StackRecord, 1))
	return n
}
