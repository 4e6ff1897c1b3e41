package rueidisconn

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/locker/locker/internal/store/connkit"
)

// asideTime bounds how long a new subscription keeps a second connection.
const asideTime = 200 * time.Millisecond

func (c *conn[C, R, D]) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	return connkit.Subscribe(ctx, c, channel, ready, message)
}

func (c *conn[C, R, D]) SubscribeMany(ctx context.Context, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	var next []string
	select {
	case next = <-channels:
	case <-ctx.Done():
		return ctx.Err()
	}
	dedicated, err := c.dedicateAnother(ctx, next[0]+rand.Text())
	if err != nil {
		return err
	}
	defer dedicated.Close() // rather than release it, since it may be dead
	closed := c.OnMessage(dedicated, message)
	for {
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

		select {
		case next = <-channels:
		case err := <-closed:
			return err
		case <-c.unsubscribe:
			return errPoolFull
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// dedicateAnother is Dedicate for the subscription. If renewals use dedicated connections,
// it first sets aside one that works, since a server that is full would give them no other.
// On a Cluster, key chooses the node.
func (c *conn[C, R, D]) dedicateAnother(ctx context.Context, key string) (dedicated D, err error) {
	if !c.dedicates.Load() {
		dedicated, _ = c.client.Dedicate()
		return dedicated, nil
	}
	aside, release := c.client.Dedicate()
	defer release()
	if err := c.ask(ctx, aside, key); err != nil {
		return dedicated, err
	}
	defer time.AfterFunc(asideTime, release).Stop() // or a pool of one would wait for itself
	dedicated, _ = c.client.Dedicate()
	_ = c.ask(ctx, dedicated, key) // if it has failed, so will the subscription
	return dedicated, nil
}
