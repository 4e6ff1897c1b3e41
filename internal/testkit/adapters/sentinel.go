package adapters

import (
	"context"
	"errors"
	"net"
	"time"

	redigoredis "github.com/gomodule/redigo/redis"
)

// The manual gives the rest of this file word for word.

func sentinelPool(sentinels []string, name string, opts ...redigoredis.DialOption) *redigoredis.Pool {
	return &redigoredis.Pool{
		MaxIdle: 16,
		DialContext: func(ctx context.Context) (redigoredis.Conn, error) {
			master, err := findMaster(ctx, sentinels, name)
			if err != nil {
				return nil, err
			}
			conn, err := redigoredis.DialContext(ctx, "tcp", master, opts...)
			if err != nil {
				return nil, err
			}
			return &masterConn{conn.(fullConn), master, time.Now()}, nil
		},
		// A master that was replaced in a planned failover does not say so for seconds.
		TestOnBorrow: func(conn redigoredis.Conn, _ time.Time) error {
			if c := conn.(*masterConn); time.Since(c.checked) > time.Second {
				c.checked = time.Now()
				if master, err := findMaster(context.Background(), sentinels, name); err == nil && master != c.master {
					return errors.New("the master has changed")
				}
			}
			return nil
		},
	}
}

type fullConn interface {
	redigoredis.ConnWithContext
	redigoredis.ConnWithTimeout
}

type masterConn struct {
	fullConn
	master  string
	checked time.Time
}

func findMaster(ctx context.Context, sentinels []string, name string) (master string, err error) {
	for _, sentinel := range sentinels {
		if master, err = askSentinel(ctx, sentinel, name); err == nil {
			break
		}
	}
	return master, err
}

func askSentinel(ctx context.Context, sentinel, name string) (master string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	conn, err := redigoredis.DialContext(ctx, "tcp", sentinel)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	addr, err := redigoredis.Strings(redigoredis.DoContext(conn, ctx, "SENTINEL", "get-master-addr-by-name", name))
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(addr[0], addr[1]), nil
}
