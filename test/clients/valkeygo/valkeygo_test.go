package valkeygo_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/valkeygo"
)

// The tests in ../rueidis cover the code that the two adapters share.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNilClientIsInvalid(t *testing.T) {
	failed, err := valkey.NewClient(valkey.ClientOption{ForceSingleClient: true})
	require.ErrorIs(t, err, valkey.ErrNoAddr)
	for _, client := range []valkey.Client{nil, failed} {
		adaptertest.Fails(t, valkeygo.New(client), locker.ErrInvalid, "client is nil")
	}
}

func TestClientStaysOpenUntilItsOwnerClosesIt(t *testing.T) {
	opt := valkey.ClientOption{InitAddress: []string{redistest.Start(t).Addr}}
	used, err := valkey.NewClient(opt)
	require.NoError(t, err)
	defer used.Close()
	adaptertest.Use(t, valkeygo.New(used))
	require.NoError(t, used.Do(t.Context(), used.B().Ping().Build()).Error())

	// Close a new client and not the one above. Use may have cancelled the dial of its
	// subscription, and a closed client reconnects if any of its dials has ever failed.
	client, err := valkey.NewClient(opt)
	require.NoError(t, err)
	client.Close()
	adaptertest.Fails(t, valkeygo.New(client), backend.ErrRefused, "client is closing")
}
