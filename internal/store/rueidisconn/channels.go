package rueidisconn

import (
	"context"

	"github.com/locker/locker/internal/store/connkit"
)

func (c *conn[C, R, D]) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	return connkit.Subscribe(ctx, c, channel, ready, message)
}

func (c *conn[C, R, D]) SubscribeMany(ctx context.Context, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	dedicated, _ := c.client.Dedicate()
	defer dedicated.Close() // rather than release it, since it may be dead
	closed := c.OnMessage(dedicated, message)
	for {
		select {
		case next := <-channels:
			cmds := make([]C, len(next))
			for i, channel := range next {
				cmds[i] = c.SubscribeCommand(channel)
			}
			for i, result := range dedicated.DoMulti(ctx, cmds...) {
				err := result.Error()
				if err != nil && !c.FromServer(err) {
					return err
				}
				answer(next[i], err)
			}
		case err := <-closed:
			return err
		case <-c.unsubscribe:
			return errPoolFull
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
