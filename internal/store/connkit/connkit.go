// Package connkit has what the adapters' implementations of [redisstore.Conn]
// share, whatever their client.
package connkit

import (
	"context"
	"io"
	"strings"
	"sync"

	"github.com/locker/locker/backend/redisstore"
)

// Waits reports whether cmds end in WAIT.
func Waits(cmds []redisstore.Command) bool {
	return len(cmds) > 1 && cmds[len(cmds)-1].KeyIndex == 0
}

// Fail gives every command the same error.
func Fail(cmds []redisstore.Command, err error) {
	for i := range cmds {
		cmds[i].Err = err
	}
}

// ReadOnly reports whether a replica turned all the commands away, WAIT apart.
// They changed nothing, and may be sent again.
func ReadOnly(cmds []redisstore.Command) bool {
	if Waits(cmds) {
		cmds = cmds[:len(cmds)-1]
	}
	for i := range cmds {
		if err := cmds[i].Err; err == nil || !strings.HasPrefix(err.Error(), "READONLY ") {
			return false
		}
	}
	return true
}

// Subscribe is [redisstore.Conn.Subscribe] for a Conn that can hear many channels.
func Subscribe(ctx context.Context, conn redisstore.MultiSubscriber, channel string, ready func(), message func(string)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	channels := make(chan []string, 1)
	channels <- []string{channel}
	answer := func(_ string, err error) {
		if err != nil {
			cancel(err)
			return
		}
		ready()
	}
	err := conn.SubscribeMany(ctx, channels, answer, func(_, payload string) { message(payload) })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Serve is the loop of [redisstore.MultiSubscriber] for a connection that one
// goroutine reads while another subscribes. Closing conn must end receive. Serve
// returns once it has closed conn and receive has returned.
func Serve(ctx context.Context, conn io.Closer, channels <-chan []string, subscribe func(channel string) error, receive func() error) error {
	ended := make(chan error, 1)
	var receiver sync.WaitGroup
	receiver.Go(func() { ended <- receive() })
	defer func() {
		_ = conn.Close()
		receiver.Wait()
	}()
	for {
		select {
		case next := <-channels:
			for _, channel := range next {
				if err := subscribe(channel); err != nil {
					return err
				}
			}
		case err := <-ended:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Redirected reports whether err is a Cluster's MOVED or ASK.
func Redirected(err error) bool {
	return err != nil && (strings.HasPrefix(err.Error(), "MOVED ") || strings.HasPrefix(err.Error(), "ASK "))
}
