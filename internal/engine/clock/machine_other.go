//go:build !linux

package clock

// ThisMachine returns nil. On this system, a suspend counts only if Go's monotonic
// clock counts it.
func ThisMachine() Machine { return nil }
