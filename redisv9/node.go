package redisv9

import (
	"context"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/internal/store/connkit"
)

// node is our hook on the client for one server. It does three things that go-redis allows
// in no other way: it diverts our commands to a spare client, puts WAIT behind scripts, and
// keeps a silent master from being asked for the slots. It is added only once one of those is
// needed. So it comes after the application's hooks, and sees commands as they have left them.
type node struct {
	spare    connkit.Spare[redis.Client, *redis.Client]
	redials  atomic.Int32 // that wait for this master of a Cluster to answer
	checking atomic.Bool  // somebody is asking whether it was replaced
}

// nodes has the hook of each client, so that stores which share a client, or
// which come and go, do not pile them up.
var nodes = struct {
	sync.Mutex
	of map[weak.Pointer[redis.Client]]*node
}{of: make(map[weak.Pointer[redis.Client]]*node)}

// nodeOf returns the hook of client, which it adds if need be.
func nodeOf(client *redis.Client) *node {
	key := weak.Make(client)
	nodes.Lock()
	defer nodes.Unlock()
	n := nodes.of[key]
	if n == nil {
		n = new(node)
		nodes.of[key] = n
		client.AddHook(n)
		runtime.AddCleanup(client, forgetNode, key)
	}
	return n
}

func forgetNode(key weak.Pointer[redis.Client]) {
	nodes.Lock()
	defer nodes.Unlock()
	delete(nodes.of, key)
}

func (*node) DialHook(next redis.DialHook) redis.DialHook { return next }

// spareFor returns the spare client, if there is one and cmds are ours.
func (n *node) spareFor(cmds ...redis.Cmder) *redis.Client {
	if !slices.ContainsFunc(cmds, isOurs) {
		return nil
	}
	return n.spare.Pool()
}

// ProcessHook diverts our commands to the spare client. It also keeps go-redis, which reads
// the slots from a node of its own choice, from waiting out its read timeout on a silent one.
// All who want the slots meanwhile would wait with it.
func (n *node) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if spare := n.spareFor(cmd); spare != nil {
			return spare.Process(ctx, cmd)
		}
		if n.redials.Load() > 0 && slices.Contains([]string{"cluster slots", "cluster shards"}, cmd.FullName()) {
			return os.ErrDeadlineExceeded
		}
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook puts WAIT behind the scripts that need it, and diverts ours.
func (n *node) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		spare := n.spareFor(cmds...)
		if cmds = withWait(ctx, cmds); spare == nil {
			return next(ctx, cmds)
		}
		return pipelined(ctx, spare, cmds)
	}
}
