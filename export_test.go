package locker

import "github.com/locker/locker/internal/engine/clock"

// OnMachine has a client read its clocks from m.
func OnMachine(m clock.Machine) Option { return func(c *config) { c.machine = m } }
