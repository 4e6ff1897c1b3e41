// Package alarm sleeps precisely, for measurements. An [Alarm] serves one
// goroutine, and its zero value is ready.
package alarm
