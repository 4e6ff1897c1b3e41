package frameworks

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"

	"github.com/caddyserver/certmagic"
	"github.com/pressly/goose/v3"
	tusd "github.com/tus/tusd/v2/pkg/handler"

	"github.com/locker/locker"
	"github.com/locker/locker/byname"
)

// The rest of this file is the glue of docs/frameworks.md, word for word.

// certData puts the storage one level deeper than the Locker, so that the
// Locker's methods take the place of the storage's own.
type certData struct{ certmagic.Storage }

type certStorage struct {
	certData
	*byname.Locker
}

func withLocks(data certmagic.Storage, locks *locker.Client) certmagic.Storage {
	return &certStorage{certData{data}, byname.New(locks, "lock:certs:")}
}

type migrationLock struct {
	names    *byname.Locker
	database string
}

func (m migrationLock) Lock(ctx context.Context, _ *sql.DB) error {
	return m.names.Lock(ctx, m.database)
}

func (m migrationLock) Unlock(ctx context.Context, _ *sql.DB) error {
	return m.names.Unlock(ctx, m.database)
}

func newMigrator(db *sql.DB, dialect goose.Dialect, files fs.FS, locks *locker.Client) (*goose.Provider, error) {
	lock := migrationLock{byname.New(locks, "lock:migrate:"), "shop"}
	return goose.NewProvider(dialect, db, files, goose.WithLocker(lock))
}

type uploadLocker struct{ locks *locker.Client }

func (u uploadLocker) NewLock(id string) (tusd.Lock, error) {
	return &uploadLock{locks: u.locks, key: "lock:upload:" + id}, nil
}

type uploadLock struct {
	locks *locker.Client
	key   string
	held  *locker.Lock
}

func (u *uploadLock) Lock(ctx context.Context, stop func()) error {
	lock, err := u.locks.Lock(ctx, u.key)
	if errors.Is(err, locker.ErrBusy) {
		return tusd.ErrLockTimeout
	} else if err != nil {
		return err
	}
	u.held = lock
	go func() {
		select {
		case <-lock.Wanted(): // another request waits for this upload
			stop()
		case <-lock.Context().Done():
			if !errors.Is(context.Cause(lock.Context()), context.Canceled) {
				stop() // the lock is lost, or the client is closed
			}
		}
	}()
	return nil
}

func (u *uploadLock) Unlock() error { return u.held.Unlock() }
