package redisv9_test

import (
	"context"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redisv9"
)

func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		panic(err)
	}
	defer server.Close()

	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	locks := locker.New(redisv9.New(rdb, redisstore.WithPrefix("locks:")))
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
