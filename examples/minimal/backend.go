//go:build linux || darwin

package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/locker/locker/backend"
)

// directory is a backend that keeps each lease in a file, for the processes of
// one machine.
type directory string

// lease is the content of a file. The zero lease means that the key is free.
type lease struct {
	Token string
	Ends  time.Time
}

// extend makes the lease last for at least ttl from now. It never shortens the lease, since
// requests can arrive out of order.
func (l *lease) extend(ttl time.Duration) {
	if ends := time.Now().Add(ttl); ends.After(l.Ends) {
		l.Ends = ends
	}
}

// Features declares nothing beyond an exclusive lease.
func (directory) Features() backend.Features { return backend.Features{} }

func (d directory) Acquire(ctx context.Context, req backend.AcquireRequest) (res backend.AcquireResult, err error) {
	err = d.update(ctx, req.Key, func(l *lease) error {
		// Grant the key if it is free, or if the token has it already because the request
		// was sent twice. Otherwise the outcome stays at its zero value, Busy.
		if l.Token == "" || l.Token == req.Token {
			l.Token, res.Outcome = req.Token, backend.Granted
			l.extend(req.TTL)
		}
		return nil
	})
	return res, err
}

func (d directory) Extend(ctx context.Context, req backend.ExtendRequest) error {
	return d.update(ctx, req.Key, func(l *lease) error {
		if l.Token != req.Token {
			return backend.ErrLost
		}
		l.extend(req.TTL)
		return nil
	})
}

func (d directory) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return d.update(ctx, req.Key, func(l *lease) error {
		if l.Token != req.Token {
			return backend.ErrLost
		}
		*l = lease{}
		return nil
	})
}

// update reads, changes and writes the lease of key in one atomic step.
func (d directory) update(ctx context.Context, key string, change func(*lease) error) error {
	dir, err := os.Open(string(d))
	if err != nil {
		return fmt.Errorf("%w: %w", backend.ErrRefused, err) // trying again will not help
	}
	defer dir.Close() // which ends the flock
	if err := flock(ctx, dir); err != nil {
		return err
	}

	// A key may be any bytes, so the file is named by its hash.
	path := filepath.Join(string(d), fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
	old, err := read(path)
	if err != nil {
		return err
	}
	l := old
	if err := change(&l); err != nil || l == old {
		return err
	}
	return write(path, l)
}

// flock locks f against other processes. It polls, because ctx could not interrupt a
// blocking call.
func flock(ctx context.Context, f *os.File) error {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
	}
	return ctx.Err()
}

// read returns the lease in a file, or the zero lease if there is none or it has lapsed.
func read(path string) (l lease, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return lease{}, nil
	} else if err != nil {
		return lease{}, err
	}
	if err := json.Unmarshal(data, &l); err != nil || time.Now().After(l.Ends) {
		return lease{}, err
	}
	return l, nil
}

// write stores a lease, or removes the file of a free key. It renames a new file into place,
// so that a killed process leaves no partial file.
func write(path string, l lease) error {
	if l.Token == "" {
		return os.Remove(path)
	}
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
