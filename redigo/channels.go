package redigo

import (
	"context"
	"errors"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

var (
	_ redisstore.MultiSubscriber = (*poolConn)(nil)
	_ redisstore.MultiSubscriber = (*clusterConn)(nil)
)

func (p *poolConn) SubscribeMany(ctx context.Context, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	conn, err := p.dialApart(ctx)
	if err != nil {
		return err
	}
	return subscribeMany(ctx, conn, channels, answer, message)
}

func (c *clusterConn) SubscribeMany(ctx context.Context, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	conn, err := c.cluster.Dial() // not from a pool
	if err != nil {
		return err
	}
	// Left to itself, redisc would always pick the master of the first channel's
	// slot, which may be the silent one.
	if err := redisc.BindConn(conn); err != nil {
		_ = conn.Close()
		return err
	}
	return subscribeMany(ctx, conn, channels, answer, message)
}

// dialApart makes a connection that the pool does not count.
func (p *poolConn) dialApart(ctx context.Context) (redis.Conn, error) {
	switch {
	case p.pool.DialContext != nil:
		return p.pool.DialContext(ctx)
	case p.pool.Dial != nil:
		return p.pool.Dial()
	}
	return nil, errors.New("redigo: the pool has neither Dial nor DialContext")
}

// subscribeMany serves conn until it fails or ctx ends, and closes it.
func subscribeMany(ctx context.Context, conn redis.Conn, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	sub := redis.PubSubConn{Conn: patient{conn}}
	return connkit.Serve(ctx, conn, channels,
		func(channel string) error { return sub.Subscribe(channel) },
		func() error { return receiveMessages(sub, answer, message) })
}

func receiveMessages(sub redis.PubSubConn, answer func(string, error), message func(channel, payload string)) error {
	for {
		switch received := sub.Receive().(type) {
		case redis.Error:
			answer("", received)
		case error:
			return received
		case redis.Subscription:
			answer(received.Channel, nil)
		case redis.Message:
			message(received.Channel, string(received.Data))
		}
	}
}
