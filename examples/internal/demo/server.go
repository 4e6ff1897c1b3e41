package demo

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// errBadURL replaces the parser's errors. Those quote the URL, which may hold a password.
var errBadURL = errors.New("REDIS_URL must be host:port or redis[s]://[user:password@]host[:port][/db], with the password percent-encoded")

// findServer returns the address in REDIS_URL, or that of a new miniredis.
func findServer() (address string, stop func(), err error) {
	if address = strings.TrimSpace(os.Getenv("REDIS_URL")); address != "" {
		fmt.Println("Using the server in REDIS_URL.")
		return address, func() {}, nil
	}
	mini, err := miniredis.Run()
	if err != nil {
		return "", nil, err
	}
	mini.ClockTTL(true) // or no lease would ever lapse
	fmt.Println("Using an embedded miniredis. Set REDIS_URL to use a real server.")
	return mini.Addr(), mini.Close, nil
}

func connect(ctx context.Context, address string) (*redis.Client, error) {
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	// go-redis reads a missing host as localhost, and a "#" in a password as
	// the end of the URL.
	if u, err := url.Parse(address); err != nil || u.Hostname() == "" || strings.Contains(address, "#") {
		return nil, errBadURL
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, errBadURL
	}
	options.MaxRetries = -1 // a write that is sent twice would spoil the counts
	rdb := redis.NewClient(options)
	if err := rdb.Ping(ctx).Err(); err != nil {
		rdb.Close()
		return nil, fmt.Errorf("cannot use Redis: %w", err)
	}
	return rdb, nil
}
