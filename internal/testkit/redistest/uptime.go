package redistest

import (
	"context"
	_ "embed" // for the shim's source
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
)

// settled is the uptime at which the lock delay of a new server ends.
const settled = 3 * time.Second

//go:embed testdata/uptime.c
var uptimeSource string

var uptimeShim = sync.OnceValues(func() ([]byte, error) { return compile(uptimeSource) })

// runAged starts the process, and returns when its uptime is too long for a lock delay.
// Where it can, it preloads a library that gives the server an hour of uptime. Otherwise it
// waits.
func (s *Server) runAged() {
	s.t.Helper()
	if !CanStepClocks() || s.clock != nil {
		s.run()
		time.Sleep(settled)
		return
	}
	shim, err := uptimeShim()
	require.NoError(s.t, err)
	starting := s.writeFile("starting", nil)
	s.run("LD_PRELOAD="+s.writeFile("uptime.so", shim), "STARTING_FILE="+starting)
	require.NoError(s.t, os.Remove(starting))
}

// AwaitUptime returns when the server reports at least that uptime.
func (s *Server) AwaitUptime(d time.Duration) {
	s.t.Helper()
	await(s.t, "the server to age", func(ctx context.Context) error {
		info := s.Admin.InfoMap(ctx, "server")
		if err := info.Err(); err != nil {
			return err
		}
		uptime, err := time.ParseDuration(info.Item("Server", "uptime_in_seconds") + "s")
		if err == nil && uptime < d {
			err = fmt.Errorf("its uptime is %v, want %v", uptime, d)
		}
		return err
	})
}
