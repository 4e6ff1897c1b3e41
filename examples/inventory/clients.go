package main

import (
	"fmt"

	redigoredis "github.com/gomodule/redigo/redis"
	"github.com/redis/rueidis"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/examples/internal/demo"
	"github.com/locker/locker/redigo"
	"github.com/locker/locker/redisv9"
	lockrueidis "github.com/locker/locker/rueidis"
)

// dial returns a lock store on the named Redis client. Locks that are taken through
// different clients exclude each other.
func dial(env *demo.Env, client string) (store backend.Backend, disconnect func(), err error) {
	server, prefix := env.Redis.Options(), redisstore.WithPrefix(env.Prefix)
	switch client {
	case "go-redis":
		return redisv9.New(env.Redis, prefix), func() {}, nil

	case "rueidis":
		conn, err := rueidis.NewClient(rueidis.ClientOption{
			InitAddress: []string{server.Addr}, SelectDB: server.DB, TLSConfig: server.TLSConfig,
			Username: server.Username, Password: server.Password,
			DisableCache: true, ForceSingleClient: true, // for miniredis
		})
		if err != nil {
			return nil, nil, err
		}
		return lockrueidis.New(conn, prefix), conn.Close, nil

	case "redigo":
		pool := &redigoredis.Pool{MaxIdle: 8, Dial: func() (redigoredis.Conn, error) {
			return redigoredis.Dial("tcp", server.Addr, redigoredis.DialDatabase(server.DB),
				redigoredis.DialUseTLS(server.TLSConfig != nil), redigoredis.DialTLSConfig(server.TLSConfig),
				redigoredis.DialUsername(server.Username), redigoredis.DialPassword(server.Password))
		}}
		return redigo.New(pool, prefix), func() { pool.Close() }, nil
	}
	return nil, nil, fmt.Errorf("no client named %q", client)
}
