//go:build linux || darwin

// Minimal takes a lock through a backend of its own, which keeps leases in
// files. The backend only acquires, extends and releases; the locker package
// adds renewal, retry, reentrancy and loss detection.
//
//	go run ./examples/minimal
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/locker/locker"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "locks")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	// These share nothing but the directory, and could be two processes.
	ours, theirs := locker.New(directory(dir)), locker.New(directory(dir))
	defer ours.Close()
	defer theirs.Close()

	const ttl = 2 * time.Second
	err = ours.Do(ctx, "lock:report", func(ctx context.Context) error {
		fmt.Fprintln(out, "we hold the lock, with a lease of", ttl)
		const wait = ttl + time.Second
		if _, err := theirs.Lock(context.Background(), "lock:report", locker.WithWait(wait)); !errors.Is(err, locker.ErrBusy) {
			return errors.Join(errors.New("the lock was not busy"), err)
		}
		fmt.Fprintln(out, "they give up after", wait, "because it is being renewed")
		return context.Cause(ctx)
	}, locker.WithTTL(ttl))
	if err != nil {
		return err
	}
	return theirs.Do(ctx, "lock:report", func(context.Context) error {
		fmt.Fprintln(out, "we are done, and they hold it")
		return nil
	})
}
