// Package rueidisconn is the adapter for rueidis and for valkey-go, which is the
// same library under other names. It imports neither.
package rueidisconn

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// Throughout, C is the library's Completed, R its result, D its DedicatedClient
// and A the builder of an arbitrary command.
type (
	result interface {
		Error() error
		ToString() (string, error)
		ToInt64() (int64, error)
	}
	commander[C any, R result] interface {
		Do(context.Context, C) R
		DoMulti(context.Context, ...C) []R
	}
	dedicated[C any, R result] interface {
		commander[C, R]
		Close()
	}
	client[C any, R result, D dedicated[C, R]] interface {
		commander[C, R]
		Dedicate() (D, func())
	}
	builder[A, C any] interface {
		Keys(...string) A
		Args(...string) A
		Build() C
		Blocking() C
	}
)

// Library is what an interface cannot say of a client, since it involves the
// library's own names.
type Library[C, D any] struct {
	Cluster, Standalone bool // the client's mode; neither for Sentinel
	ErrClosing          error
	FromServer          func(error) bool
	SubscribeCommand    func(channel string) C
	// OnMessage sets the hook for messages, and returns the connection's end.
	OnMessage func(conn D, message func(channel, payload string)) <-chan error
}

const (
	// shunTime is how long the shared connections are left alone after they have led to a
	// replica or gone silent. By default, the client closes silent ones before then.
	shunTime = 15 * time.Second
	// staleTries is how many dedicated connections one command tries.
	staleTries = 3
)

type conn[C any, R result, D dedicated[C, R]] struct {
	Library[C, D]
	client   client[C, R, D]
	build    func(args []string, key int) C
	blocking func(args []string, key int) C

	pipelines, dedicated connkit.Detour
	shunnedAt            atomic.Pointer[time.Time]
	wrapped              bool        // the client is not the library's own, and may have hooks
	dedicates            atomic.Bool // commands have gone over dedicated connections
	comparing            sync.Once
	unsubscribe          chan struct{} // asks the subscription, if there is one, to end
	evict                chan struct{} // asks one overdue command, if there is one, to close its connection
}

// IsNil reports whether a client is nil, or a nil pointer such as NewClient can
// return along with its error.
func IsNil[T any](client T) bool {
	v := reflect.ValueOf(client)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// New returns a store on client. arbitrary is the method Arbitrary of the client's builder.
func New[C any, R result, D dedicated[C, R], A builder[A, C]](
	client client[C, R, D], arbitrary func(...string) A, lib Library[C, D], opts []redisstore.Option,
) *redisstore.Store {
	c := &conn[C, R, D]{Library: lib, client: client, unsubscribe: make(chan struct{}), evict: make(chan struct{})}
	t := reflect.TypeOf(client)
	c.wrapped = t.Kind() != reflect.Pointer || t.Elem().PkgPath() != reflect.TypeFor[D]().PkgPath()
	routed := func(args []string, key int) A {
		if key == 0 {
			return arbitrary(args...)
		}
		return arbitrary(args[:key]...).Keys(args[key]).Args(args[key+1:]...)
	}
	c.build = func(args []string, key int) C { return routed(args, key).Build() }
	c.blocking = func(args []string, key int) C { return routed(args, key).Blocking() }
	c.pipelines = connkit.Detour{Name: "pipelines", Usual: c.sendAlone, Other: c.sendPipeline}
	c.dedicated = connkit.Detour{Name: "dedicated connections", Usual: c.sendThroughWrapper, Other: c.sendDedicated}
	if !c.wrapped {
		c.dedicated.Trust()
	}
	if lib.Cluster {
		return redisstore.NewCluster(c, opts...)
	}
	return redisstore.New(c, opts...)
}

func (c *conn[C, R, D]) Send(ctx context.Context, cmds []redisstore.Command) {
	shared := c.send(ctx, cmds)
	if c.wrapped && cmds[0].KeyIndex != 0 && cmds[0].Err == nil {
		// Once the shared connections are silent, it is too late to compare with them.
		c.comparing.Do(func() { go c.dedicated.Prepare(cmds[0].Args[cmds[0].KeyIndex]) })
	}
	// On a Cluster, all dedicated connections lead to the master in the client's map of
	// slots. So a second would meet the same replica, until the store has the map read again.
	for try := 0; try < staleTries && connkit.ReadOnly(cmds) && (shared || !c.Cluster); try++ {
		c.leaveReplica(ctx, &cmds[0])
		shared = c.send(ctx, cmds)
	}

	// A connection that a change of master has closed gives this error too.
	if err := cmds[0].Err; c.Standalone && errors.Is(err, c.ErrClosing) &&
		errors.Is(c.client.Do(ctx, c.build([]string{"PING"}, 0)).Error(), c.ErrClosing) {
		connkit.Fail(cmds, fmt.Errorf("%w: %w", backend.ErrRefused, err))
	}
}

// leaveReplica is called when cmd has reached a replica: a master that was
// demoted, or one that SendToReplicas chose. The shared connections are not ours
// to close, so for a while we use dedicated ones, which are dialled anew.
func (c *conn[C, R, D]) leaveReplica(ctx context.Context, cmd *redisstore.Command) {
	c.shunnedAt.Store(new(time.Now()))
	if c.Standalone {
		// Valkey redirects a client with EnableRedirect, but never for a script.
		c.client.Do(ctx, c.build([]string{"EXISTS", cmd.Args[cmd.KeyIndex]}, 1))
	}
}

// send reports whether the replies came over the shared connections.
func (c *conn[C, R, D]) send(ctx context.Context, cmds []redisstore.Command) (shared bool) {
	switch {
	case connkit.Waits(cmds):
		// The shared connections follow redirections, which would part a script
		// from its WAIT.
		c.dedicated.Send(ctx, cmds)
		return false
	case c.shuns() && cmds[0].KeyIndex != 0:
		if c.dedicated.Send(ctx, cmds); len(cmds) > 1 || !connkit.Redirected(cmds[0].Err) {
			return false
		}
		c.sendAlone(ctx, cmds)
	case len(cmds) == 1:
		c.sendAlone(ctx, cmds)
	default:
		c.pipelines.Send(ctx, cmds)
	}
	return true
}

func (c *conn[C, R, D]) sendAlone(ctx context.Context, cmds []redisstore.Command) {
	read(&cmds[0], c.client.Do(ctx, c.build(cmds[0].Args, cmds[0].KeyIndex)))
}

// shuns reports whether the shared connections are to be left alone just now.
func (c *conn[C, R, D]) shuns() bool {
	since := c.shunnedAt.Load()
	return since != nil && time.Since(*since) < shunTime
}

// sendThroughWrapper is sendAlone for a wrapper that may not cover dedicated connections. A
// command that is marked as blocking gets one of those too, if the wrapper keeps the mark.
func (c *conn[C, R, D]) sendThroughWrapper(ctx context.Context, cmds []redisstore.Command) {
	if c.shuns() {
		read(&cmds[0], c.client.Do(ctx, c.blocking(cmds[0].Args, cmds[0].KeyIndex)))
	} else {
		c.sendAlone(ctx, cmds)
	}
}

func (c *conn[C, R, D]) sendPipeline(ctx context.Context, cmds []redisstore.Command) {
	built := make([]C, len(cmds))
	for i := range cmds {
		built[i] = c.build(cmds[i].Args, cmds[i].KeyIndex)
	}
	for i, result := range c.client.DoMulti(ctx, built...) {
		read(&cmds[i], result)
	}
}

func (c *conn[C, R, D]) sendDedicated(ctx context.Context, cmds []redisstore.Command) {
	c.dedicates.Store(true)
	// A dedicated connection takes keys of only one slot, so it is shown only
	// the first.
	built := make([]C, len(cmds))
	built[0] = c.build(cmds[0].Args, cmds[0].KeyIndex)
	for i := 1; i < len(cmds); i++ {
		built[i] = c.build(cmds[i].Args, 0)
	}
	dedicated, release := c.client.Dedicate()
	defer release()
	stop := c.evictable(dedicated)
	for i, result := range dedicated.DoMulti(ctx, built...) {
		read(&cmds[i], result)
	}
	stop()
	if connkit.ReadOnly(cmds) {
		dedicated.Close()
	}
}

func read[R result](into *redisstore.Command, from R) {
	if into.Reply, into.Err = from.ToString(); into.Err == nil {
		return
	}
	if n, err := from.ToInt64(); err == nil {
		into.Reply, into.Err = strconv.FormatInt(n, 10), nil
	}
}
