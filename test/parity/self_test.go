package parity

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/locker/locker/backend/memory"
)

// The machine must give one answer to one program, or no store could be held to it.
func TestMachineMatchesItself(t *testing.T) {
	t.Parallel()
	subject{timing: fakeTime, inBubble: true, open: func(*rapid.T) store { return store{Backend: memory.New()} }}.check(t)
}
