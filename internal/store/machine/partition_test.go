package machine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

// Only a new epoch tells a client that its places are gone.
func TestEpochChangesWhenAllStateIsLost(t *testing.T) {
	var before, after machine.Partition
	req, now := &backend.HeartbeatRequest{Address: "client", Beat: 1}, time.Now()
	assert.NotEqual(t, before.Heartbeat(req, now).Epoch, after.Heartbeat(req, now.Add(time.Millisecond)).Epoch)
}
