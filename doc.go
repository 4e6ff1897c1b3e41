// Package locker provides distributed locks that are fair, fenced, reentrant
// and renewed for as long as they are held.
//
// A [Client] takes locks in a store, which is usually Redis, reached through
// one of the adapters redisv9, rueidis and redigo:
//
//	locks := locker.New(redisv9.New(rdb))
//	defer locks.Close()
//
//	err := locks.Do(ctx, "stock:42", func(ctx context.Context) error {
//		return deduct(ctx, locker.FromContext(ctx).Fence())
//	})
//
// # Leases
//
// A lock is a lease: if its holder dies, the key is free again after the TTL.
// While the holder lives the lease is renewed, and if renewal fails the lock's
// context ends before anyone else can be granted the key. Do the guarded work
// under that context.
//
// No lease can stop a process that was paused past its end from acting when it
// wakes, and a store that loses data can grant a held key again. Where that
// would do harm, have the guarded resource refuse a write whose [Lock.Fence]
// is lower than one that it has seen.
//
// # Middleware
//
// A call passes through the middleware given to [WithMiddleware], then
// [Reentrant], then [Retry], and then reaches the store. Each is a [Locker].
//
// # Errors
//
// Test errors with [errors.Is]. [ErrBusy] and [ErrUnavailable] are worth
// another try; [ErrLost], [ErrInvalid], [ErrRefused] and [ErrClosed] are not.
// Nor is [errors.ErrUnsupported], for a feature that the store lacks.
package locker
