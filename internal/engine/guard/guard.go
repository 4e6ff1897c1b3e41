// Package guard lets a backend find the lease behind a lock's context, so that
// it can tie a transaction to it, while tokens stay out of the public API.
package guard

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/locker/locker/backend"
)

// Lease identifies a lease to its store.
type Lease struct {
	Token string
	// Fence is the one that the store knows the lease by, or 0 if that is in
	// doubt. After a local hand-off the holder's own is larger.
	Fence int64
	// Remember is how long the work is to be remembered, if the lease is that of Once.
	Remember time.Duration
	// Fingerprint is what that record is to have; see [backend.ReleaseRequest].
	Fingerprint string
}

// ContextKey is the key under which a lock's context has a [Source].
type ContextKey struct{}

// Source does the work of [Pin] for one context.
type Source func(key string) (Lease, error)

// Pin returns the lease by which ctx holds key, and keeps that lease from being
// passed on to another holder. It returns [backend.ErrLost] if the hold is over,
// and [backend.ErrInvalid] if ctx never had it.
func Pin(ctx context.Context, key string) (Lease, error) {
	source, ok := ctx.Value(ContextKey{}).(Source)
	if !ok {
		return Lease{}, fmt.Errorf("%w: the context carries no lock; pass the one that Do or Lock.Context gives", backend.ErrInvalid)
	}
	return source(key)
}

// MaxValueBytes is the most that a record of Once can hold.
const MaxValueBytes = 1 << 20

// PinOnce is [Pin] for a transaction that is to write the record of Once, with this value.
func PinOnce(ctx context.Context, key string, value []byte) (Lease, error) {
	lease, err := Pin(ctx, key)
	switch {
	case err != nil:
		return Lease{}, err
	case lease.Remember == 0:
		return Lease{}, fmt.Errorf("%w: %.100q is not held by Once or OnceValue, so it has no record to write; use a guard", backend.ErrInvalid, key)
	case len(value) > MaxValueBytes:
		return Lease{}, fmt.Errorf("%w: a value of %d bytes; the limit is %d", backend.ErrInvalid, len(value), MaxValueBytes)
	}
	return lease, nil
}

// CheckTx refuses a nil transaction, also one that is a nil pointer inside an interface.
func CheckTx[Tx any](tx Tx) error {
	if v := reflect.ValueOf(tx); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("%w: the transaction is nil", backend.ErrInvalid)
	}
	return nil
}
