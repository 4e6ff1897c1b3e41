package memory_test

import (
	"testing"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/conformance"
)

func TestConformance(t *testing.T) {
	store := memory.New()
	conformance.Run(t, func(*testing.T) backend.Backend { return store })
}
