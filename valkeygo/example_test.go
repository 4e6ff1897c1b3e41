package valkeygo_test

import (
	"context"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/valkey-io/valkey-go"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/valkeygo"
)

func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		panic(err)
	}
	defer server.Close()

	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress:  []string{server.Addr()},
		DisableCache: true, ForceSingleClient: true, // only miniredis needs these
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	locks := locker.New(valkeygo.New(client, redisstore.WithPrefix("locks:")))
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
