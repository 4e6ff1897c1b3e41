// Package rueidis keeps locks in Redis through github.com/redis/rueidis.
//
// A file that needs both packages imports this one as lockrueidis.
package rueidis

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"

	"github.com/redis/rueidis"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// New returns a backend on client, which may be for a single server, a Sentinel
// group or a Cluster. The client stays the caller's to close, after the
// locker.Client: with Sentinel or a Cluster, a closed client cannot be told from
// a change of master, so calls would go on trying.
//
// A locker.Client that has had to wait keeps one connection of the blocking
// pool for its subscription. [redisstore.WithReplicas] borrows others from it.
//
// Leave ClientOption.ConnLifetime unset. With it rueidis may send a release
// twice unseen, and Unlock would then report a lost lock. Set ConnWriteTimeout
// to a fifth of the TTL or less. rueidis keeps a connection that has died
// silently for that long, and its default of 10 s outlasts the default lease.
func New(client rueidis.Client, opts ...redisstore.Option) *redisstore.Store {
	// rueidis.NewClient can return a nil pointer along with its error.
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return redisstore.New(nil)
	}
	if client.Mode() == rueidis.ClientModeCluster {
		return redisstore.NewCluster(conn{client}, opts...)
	}
	return redisstore.New(conn{client}, opts...)
}

type conn struct{ client rueidis.Client }

func (c conn) Send(ctx context.Context, cmds []redisstore.Command) {
	if len(cmds) == 1 {
		c.read(&cmds[0], c.client.Do(ctx, c.build(cmds[0].Args, cmds[0].KeyIndex)))
		return
	}

	// The shared connections follow redirections, which would part a script from
	// its WAIT. A dedicated one does not, but it takes keys of only one slot, so
	// it is shown only the first.
	var client rueidis.CommandClient = c.client
	waits := cmds[len(cmds)-1].KeyIndex == 0
	if waits {
		dedicated, release := c.client.Dedicate()
		defer release()
		client = dedicated
	}
	built := make([]rueidis.Completed, len(cmds))
	for i, cmd := range cmds {
		if waits && i > 0 {
			cmd.KeyIndex = 0
		}
		built[i] = c.build(cmd.Args, cmd.KeyIndex)
	}
	for i, result := range client.DoMulti(ctx, built...) {
		c.read(&cmds[i], result)
	}
}

func (c conn) build(args []string, key int) rueidis.Completed {
	if key == 0 {
		return c.client.B().Arbitrary(args...).Build()
	}
	return c.client.B().Arbitrary(args[:key]...).Keys(args[key]).Args(args[key+1:]...).Build()
}

func (c conn) read(into *redisstore.Command, result rueidis.RedisResult) {
	switch reply, err := result.ToMessage(); {
	case errors.Is(err, rueidis.ErrClosing) && c.client.Mode() == rueidis.ClientModeStandalone:
		// In the other modes, a change of master gives this error too.
		into.Err = fmt.Errorf("%w: %w", backend.ErrRefused, err)
	case err != nil:
		into.Err = err
	case reply.IsInt64():
		n, _ := reply.ToInt64()
		into.Reply = strconv.FormatInt(n, 10)
	default:
		into.Reply, into.Err = reply.ToString()
	}
}

func (c conn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	dedicated, _ := c.client.Dedicate()
	defer dedicated.Close() // rather than release it, since it may be dead
	closed := dedicated.SetPubSubHooks(rueidis.PubSubHooks{
		OnMessage: func(m rueidis.PubSubMessage) { message(m.Message) },
	})
	if err := dedicated.Do(ctx, dedicated.B().Subscribe().Channel(channel).Build()).Error(); err != nil {
		return err
	}
	ready()
	select {
	case err := <-closed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
