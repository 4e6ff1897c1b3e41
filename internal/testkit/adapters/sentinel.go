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
		MaxIdle:         16,
		MaxConnLifetime: time.Second, // so that it follows a planned failover
		DialContext: func(ctx context.Context) (redigoredis.Conn, error) {
			var errs []error
			for _, sentinel := range sentinels {
				master, err := askSentinel(ctx, sentinel, name)
				if err == nil {
					return redigoredis.DialContext(ctx, "tcp", master, opts...)
				}
				errs = append(errs, err)
			}
			return nil, errors.Join(errs...)
		},
	}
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
