package peer

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redisv9"
)

// Config describes a client. It names either a Redis or a PostgreSQL.
type Config struct {
	RedisAddr string
	RedisDB   int
	Sharded   bool // with a prefix and WithSharding, which change the names of keys

	OwnerURL string // of the role that migrates
	AppURL   string // of the role that takes locks
	Schema   string

	HandOff time.Duration // the turn of WithLocalHandOff, unless zero
}

// Open makes a client whose leases and requests outlast any stall of a busy
// machine. On PostgreSQL it migrates first.
func Open(c Config) (*Peer, error) {
	p := &Peer{finish: make(chan bool), changes: make(chan change)}
	if c.RedisAddr != "" {
		p.openRedis(c)
	} else if err := p.openPostgres(c); err != nil {
		return nil, err
	}
	opts := []locker.Option{locker.WithDefaults(locker.WithTTL(10 * time.Minute)), locker.WithOperationTimeout(20 * time.Second)}
	if c.HandOff > 0 {
		opts = append(opts, locker.WithLocalHandOff(c.HandOff))
	}
	p.locks = locker.New(p.store, opts...)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p, nil
}

func (p *Peer) openRedis(c Config) {
	var opts []redisstore.Option
	if c.Sharded {
		opts = append(opts, redisstore.WithPrefix("app:"), redisstore.WithSharding())
	}
	rdb := redis.NewClient(&redis.Options{Addr: c.RedisAddr, DB: c.RedisDB})
	p.store, p.closeStore = redisv9.New(rdb, opts...), rdb.Close
}

func (p *Peer) openPostgres(c Config) error {
	ctx, schema := context.Background(), postgres.WithSchema(c.Schema)
	owner, err := pgxpool.New(ctx, c.OwnerURL)
	if err != nil {
		return err
	}
	defer owner.Close()
	if err := postgres.Migrate(ctx, owner, schema); err != nil {
		return err
	}
	if p.pool, err = pgxpool.New(ctx, c.AppURL); err != nil {
		return err
	}
	store := postgres.New(p.pool, schema)
	p.store, p.closeStore = store, func() error {
		defer p.pool.Close()
		return store.Close()
	}
	return nil
}

func (p *Peer) close() error {
	p.cancel()
	if p.guarded != nil {
		_ = p.guarded.Rollback(context.Background()) // it may have ended
	}
	for _, lock := range p.grants {
		_ = lock.Unlock() // a test may have unlocked, broken or detached it
	}
	return errors.Join(p.locks.Close(), p.closeStore())
}
