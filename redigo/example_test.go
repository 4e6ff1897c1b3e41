package redigo_test

import (
	"context"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/gomodule/redigo/redis"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redigo"
)

func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		panic(err)
	}
	defer server.Close()

	pool := &redis.Pool{
		MaxIdle: 16,
		DialContext: func(ctx context.Context) (redis.Conn, error) {
			return redis.DialContext(ctx, "tcp", server.Addr())
		},
	}
	defer pool.Close()

	locks := locker.New(redigo.New(pool, redisstore.WithPrefix("locks:")))
	defer locks.Close()

	err = locks.Do(context.Background(), "stock:42", func(context.Context) error {
		fmt.Println("held:", server.Exists("locks:stock:42"))
		return nil
	})
	fmt.Println("held:", server.Exists("locks:stock:42"), "error:", err)
	// Output:
	// held: true
	// held: false error: <nil>
}
