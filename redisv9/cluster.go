package redisv9

import (
	"context"
	"reflect"
	"runtime"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/internal/engine/rpc"
)

// checkPause is how often we ask whether a silent master has been replaced.
const checkPause = 400 * time.Millisecond

// clusterClient is what sets a [redis.ClusterClient] apart.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	SlaveForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
	Options() *redis.ClusterOptions
}

// cluster keeps a Cluster client's idea of the masters up to date. By itself,
// go-redis looks for a new master only when it retries, which ours never do.
type cluster struct{ clusterClient }

// isSentinelGroup reports whether the client is from NewFailoverClusterClient,
// which go-redis uses to read from a Sentinel group's replicas. Such a client
// must use the same fence counter as the group's other clients. Nothing but the
// origin of this function tells it from one that has several masters.
func (c *cluster) isSentinelGroup() bool {
	slots := c.Options().ClusterSlots
	return slots != nil && strings.HasPrefix(funcName(slots), funcName(redis.NewFailoverClusterClient)+".")
}

func funcName[F any](f F) string { return runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name() }

// hookMaster readies the master of key for WAIT.
func (c *cluster) hookMaster(ctx context.Context, key string) {
	if master, err := c.MasterForKey(ctx, key); err == nil { // or the scripts fail likewise
		nodeOf(master)
	}
}

// redial is Redial for the master of key. It also succeeds once the key has another.
func (c *cluster) redial(ctx context.Context, key string) error {
	master, err := c.MasterForKey(ctx, key)
	if err != nil {
		return err
	}
	silent := nodeOf(master)
	silent.redials.Add(1)
	defer silent.redials.Add(-1)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan error, 2)
	go func() { outcomes <- redial(ctx, master) }()
	go func() {
		for rpc.Sleep(ctx, checkPause) {
			if c.replaced(ctx, key, master) {
				outcomes <- nil
				return
			}
		}
	}()
	return <-outcomes
}

// replaced reads the slots again, unless a replica of key's silent master says that it has
// not taken over. It reports whether the key now has another master.
func (c *cluster) replaced(ctx context.Context, key string, master *redis.Client) bool {
	if silent := nodeOf(master); !silent.checking.Swap(true) {
		defer silent.checking.Store(false)
		replica, err := c.SlaveForKey(ctx, key)
		if err != nil || replica == master || !strings.Contains(replica.ClusterNodes(ctx).Val(), "myself,slave") {
			// Unlike ReloadState, this returns when the slots have been read.
			_ = c.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		}
	}
	now, err := c.MasterForKey(ctx, key)
	return err == nil && now != master
}
