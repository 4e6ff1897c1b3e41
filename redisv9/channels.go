package redisv9

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

var _ redisstore.MultiSubscriber = (*conn)(nil)

func (c *conn) SubscribeMany(ctx context.Context, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	sub := c.client.Subscribe(ctx)
	// Dialling before a channel is named picks any node of a Cluster, and not the
	// master of the channel's slot, which may be the silent one. It also keeps a
	// refused handshake from being taken for a refused channel.
	if err := sub.Ping(ctx); err != nil {
		_ = sub.Close()
		return err
	}
	return connkit.Serve(ctx, sub, channels,
		func(channel string) error { return sub.Subscribe(ctx, channel) },
		func() error { return receive(ctx, sub, answer, message) })
}

func receive(ctx context.Context, sub *redis.PubSub, answer func(string, error), message func(channel, payload string)) error {
	for {
		received, err := sub.Receive(ctx)
		// After any other error go-redis may dial again, and Receive would go on.
		if redis.HasErrorPrefix(err, "NOPERM") {
			answer("", err)
		} else if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			answer(received.Channel, nil)
		case *redis.Message:
			message(received.Channel, received.Payload)
		}
	}
}
