//go:build !linux && !darwin

package job

// parents knows of no processes here, so a job is its command alone.
func parents() map[int]int { return nil }
