package quorum_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/conformance"
)

func TestConformanceInMemory(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprint(n, " nodes"), func(t *testing.T) {
			if testing.Short() && n != 3 {
				t.Skip("three nodes stand for the rest")
			}
			t.Parallel()
			nodes := make([]backend.Backend, n)
			for i := range nodes {
				nodes[i] = memory.New()
			}
			conformance.Run(t, func(t *testing.T) backend.Backend {
				q, err := quorum.New(nodes)
				require.NoError(t, err)
				return q
			}, conformance.WithSharedStore())
		})
	}
}
