package rueidis_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	lockrueidis "github.com/locker/locker/rueidis"
)

func prefixKeys(cmds ...rueidis.Completed) {
	for _, cmd := range cmds {
		if args := cmd.Commands(); strings.HasPrefix(args[0], "EVAL") {
			keys, _ := strconv.Atoi(args[2])
			for i := range keys {
				args[3+i] = "app:" + args[3+i]
			}
		}
	}
}

// forgetful prefixes the keys of lone commands only.
type forgetful struct{ rueidis.Client }

func (f forgetful) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	prefixKeys(cmd)
	return f.Client.Do(ctx, cmd)
}

// thorough wraps every way in, as rueidishook and rueidisotel do.
type thorough struct{ forgetful }

func (t thorough) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	prefixKeys(cmds...)
	return t.Client.DoMulti(ctx, cmds...)
}

func (t thorough) Dedicate() (rueidis.DedicatedClient, func()) {
	conn, release := t.Client.Dedicate()
	return thoroughConn{conn}, release
}

type thoroughConn struct{ rueidis.DedicatedClient }

func (t thoroughConn) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	prefixKeys(cmds...)
	return t.DedicatedClient.DoMulti(ctx, cmds...)
}

func TestWrapperThatPrefixesKeysKeepsEachLockInOnePlace(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	master.StartReplica()
	partly := forgetful{dial(t, master.Addr, rueidis.ClientOption{})}
	keys := make([]string, 50)
	for i := range keys {
		keys[i] = "key:" + strconv.Itoa(i)
	}
	for name, store := range map[string]*redisstore.Store{
		"thorough":            lockrueidis.New(thorough{partly}, redisstore.WithSharding()),
		"thorough, confirmed": lockrueidis.New(thorough{partly}, redisstore.WithReplicas(1)),
		"forgetful":           lockrueidis.New(partly, redisstore.WithSharding()),
	} {
		t.Run(name, func(t *testing.T) {
			locks := locker.New(store, locker.WithOperationTimeout(adaptertest.Patience))
			defer locks.Close()
			all, err := locks.LockAll(t.Context(), keys)
			require.NoError(t, err)
			assert.Len(t, master.Admin.Keys(t.Context(), "app:key:*").Val(), len(keys))
			assert.Empty(t, master.Admin.Keys(t.Context(), "key:*").Val())
			require.NoError(t, all.Unlock())
			adaptertest.Use(t, store)
		})
	}
	adaptertest.Fails(t, lockrueidis.New(partly, redisstore.WithReplicas(1)), backend.ErrRefused, "treat both alike")
}

func TestClientThatSendsEverythingToReplicasLocksOnTheMaster(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	adaptertest.Use(t, lockrueidis.New(dial(t, master.Addr, rueidis.ClientOption{
		Standalone:     rueidis.StandaloneOption{ReplicaAddress: []string{master.StartReplica().Addr}},
		SendToReplicas: func(rueidis.Completed) bool { return true },
	})))
}
