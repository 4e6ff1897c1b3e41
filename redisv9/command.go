package redisv9

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// command is a command that go-redis does not send again by itself. If it did,
// a release that had worked would be reported as a lost lock.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

func (command) fromStore() {}

// isOurs reports whether cmd is from the store, and not from the application.
func isOurs(cmd redis.Cmder) bool {
	_, ok := cmd.(interface{ fromStore() })
	return ok
}

// newCommand spells cmd as go-redis's own methods would, because hooks rely on
// that: the name in lower case, a script's number of keys as an int, and the
// rest as strings.
func newCommand(ctx context.Context, cmd *redisstore.Command) command {
	args := make([]any, len(cmd.Args))
	for i := 1; i < len(args); i++ {
		args[i] = cmd.Args[i]
	}
	switch name := cmd.Args[0]; name {
	case "EVALSHA":
		args[0] = "evalsha"
		args[2], _ = strconv.Atoi(cmd.Args[2])
	case "EVAL":
		args[0] = "eval"
		args[2], _ = strconv.Atoi(cmd.Args[2])
	default:
		args[0] = strings.ToLower(name)
	}
	built := redis.NewCmd(ctx, args...)
	built.SetFirstKeyPos(int8(cmd.KeyIndex))
	return command{built}
}

func pipelined(ctx context.Context, client redis.UniversalClient, cmds []redis.Cmder) error {
	pipe := client.Pipeline()
	_ = pipe.BatchProcess(ctx, cmds...) // it only queues them
	_, err := pipe.Exec(ctx)
	return err
}

// exec runs commands in the client's own pipeline, which alone passes its hooks,
// and leaves each with a reply or an error.
func (c *conn) exec(ctx context.Context, cmds []redis.Cmder) {
	err := pipelined(ctx, c.client, cmds)

	var broken error
	for _, cmd := range cmds {
		switch own := cmd.Err(); {
		case own == nil && cmd.(interface{ Val() any }).Val() == nil:
			cmd.SetErr(err) // it was never sent
		case own != nil && broken != nil:
			// A Cluster's pipeline leaves the errors of an earlier attempt on the
			// commands behind a broken connection, though they may have run since.
			cmd.SetErr(broken)
		case own != nil && !fromServer(own) && !fromDial(own):
			broken = own
		}
	}
}

// read copies the outcome of cmd.
func (c *conn) read(ctx context.Context, into *redisstore.Command, cmd command, err error) {
	into.Reply, into.Err = "", err
	switch n, isInt := cmd.Val().(int64); {
	case err == nil && isInt:
		into.Reply = strconv.FormatInt(n, 10)
	case err == nil:
		into.Reply, into.Err = cmd.Text()
	case c.cluster == nil && errors.Is(err, redis.ErrClosed) && errors.Is(c.client.Ping(ctx).Err(), redis.ErrClosed):
		// One connection that Sentinel's change of master closed says so too.
		into.Err = fmt.Errorf("%w: %w", backend.ErrRefused, err)
	case c.cluster != nil && !fromServer(err) && !os.IsTimeout(err):
		// A silent master is left to Redial, since go-redis might ask that very one for the slots.
		c.cluster.ReloadState(ctx)
	}
}

// key returns the key at index i, as the hooks left it.
func (c command) key(i int) string {
	key, _ := c.Args()[i].(string)
	return key
}

func fromServer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func fromDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}
