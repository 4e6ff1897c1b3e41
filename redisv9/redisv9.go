// Package redisv9 keeps locks in Redis through github.com/redis/go-redis/v9.
package redisv9

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// New returns a backend on client, which may be for a single server, a Sentinel
// group or a Cluster. The client stays the caller's to close, after the
// locker.Client: on a Cluster, a closed client cannot be told from a node that
// has left, so calls would go on trying.
//
// A [redis.Ring] or [redis.MultiDBClient] moves keys to another server when one
// fails, which would let two callers hold a lock. With those every operation
// returns [backend.ErrInvalid]; see package quorum instead. So it does with a
// [redis.AutoPipeliner], which may hide one. The store batches by itself.
func New(client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return redisstore.New(nil)
	}
	c := &conn{client: client}
	switch client := client.(type) {
	case *redis.Ring, *redis.MultiDBClient:
		c.invalid = fmt.Errorf("%w: %T moves keys when a server fails, so it cannot keep locks", backend.ErrInvalid, client)
	case *redis.AutoPipeliner:
		c.invalid = fmt.Errorf("%w: pass the client that the AutoPipeliner was made from", backend.ErrInvalid)
	case cluster:
		c.cluster = client
		return redisstore.NewCluster(c, opts...)
	}
	return redisstore.New(c, opts...)
}

// cluster is what sets a [redis.ClusterClient] apart.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

type conn struct {
	client  redis.UniversalClient
	cluster cluster // nil for any other client
	invalid error
}

// command is a command that go-redis does not send again by itself. If it did,
// a release that had worked would be reported as a lost lock.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

func newCommand(ctx context.Context, cmd *redisstore.Command) command {
	args := make([]any, len(cmd.Args))
	for i := range cmd.Args {
		if i <= cmd.KeyIndex {
			args[i] = cmd.Args[i] // routing and hooks read these
		} else {
			args[i] = &cmd.Args[i] // a pointer needs no allocation
		}
	}
	return command{redis.NewCmd(ctx, args...)}
}

func (c *conn) Send(ctx context.Context, cmds []redisstore.Command) {
	if len(cmds) == 1 && c.invalid == nil {
		cmd := newCommand(ctx, &cmds[0])
		c.read(ctx, &cmds[0], cmd, c.client.Process(ctx, cmd))
		return
	}

	pipe, err := c.pipeline(ctx, cmds)
	if err != nil {
		for i := range cmds {
			cmds[i].Err = err
		}
		return
	}
	sent := make([]command, len(cmds))
	for i := range cmds {
		sent[i] = newCommand(ctx, &cmds[i])
		_ = pipe.Process(ctx, sent[i]) // it only queues the command
	}
	_, err = pipe.Exec(ctx)
	for i, cmd := range sent {
		if cmd.Val() == nil && cmd.Err() == nil {
			cmd.SetErr(err) // it was never sent
		}
		c.read(ctx, &cmds[i], cmd, cmd.Err())
	}
}

// pipeline returns a pipeline on one connection. That of a Cluster client would
// send WAIT to any master.
func (c *conn) pipeline(ctx context.Context, cmds []redisstore.Command) (redis.Pipeliner, error) {
	if c.invalid != nil {
		return nil, c.invalid
	}
	if c.cluster != nil {
		master, err := c.cluster.MasterForKey(ctx, cmds[0].Args[cmds[0].KeyIndex])
		if err != nil {
			return nil, err
		}
		return master.Pipeline(), nil
	}
	if _, plain := c.client.(interface{ Options() *redis.Options }); !plain && cmds[len(cmds)-1].KeyIndex == 0 {
		return nil, fmt.Errorf("%w: WithReplicas needs a *redis.Client or a *redis.ClusterClient, not %T", backend.ErrInvalid, c.client)
	}
	return c.client.Pipeline(), nil
}

func (c *conn) read(ctx context.Context, into *redisstore.Command, cmd command, err error) {
	var fromServer redis.Error
	switch n, isInt := cmd.Val().(int64); {
	case err == nil && isInt:
		into.Reply = strconv.FormatInt(n, 10)
	case err == nil:
		into.Reply, into.Err = cmd.Text()
	case c.cluster == nil && errors.Is(err, redis.ErrClosed) && errors.Is(c.client.Ping(ctx).Err(), redis.ErrClosed):
		// One connection that Sentinel's change of master closed says so too.
		into.Err = fmt.Errorf("%w: %w", backend.ErrRefused, err)
	case c.cluster != nil && !errors.As(err, &fromServer):
		// go-redis looks for a new master only when it retries.
		c.cluster.ReloadState(ctx)
		fallthrough
	default:
		into.Err = err
	}
}

func (c *conn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	sub := c.client.Subscribe(ctx)
	defer sub.Close()
	// Receive does not watch the context, but it returns when sub is closed.
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })()
	if err := sub.Subscribe(ctx, channel); err != nil {
		return err
	}
	for {
		received, err := sub.Receive(ctx)
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			ready()
		case *redis.Message:
			message(received.Payload)
		}
	}
}
