package redisstore

import "context"

// MultiSubscriber is a [Conn] that can hear many channels on one connection.
// Without it, each channel takes a connection of its own.
type MultiSubscriber interface {
	// SubscribeMany opens a connection as [Conn.Subscribe] does, on a Cluster
	// to any node, and subscribes to the channels that it receives, with a
	// command for each. It calls answer with the server's answer to each
	// command; if that is an error, the channel may be empty and the connection
	// goes on. Neither function blocks. It returns when the connection fails or
	// ctx ends, having closed the connection.
	SubscribeMany(ctx context.Context, channels <-chan []string,
		answer func(channel string, err error), message func(channel, payload string)) error
}

// Redialer is a [Conn] that can get past connections that have gone silent, as when a
// NAT has forgotten them. Without it, each of those costs a timeout.
type Redialer interface {
	// Redial returns nil once the server for key has answered on a connection that
	// no command was waiting for, which is a new one if need be. Later commands for that
	// server must not wait for the connections that were in use or idle before. Until then,
	// Redial must leave those alone, since the server may only be slow. It may close one
	// whose reply is seconds late, to make room in a pool.
	//
	// The store calls it about once a second while a reply is overdue, whether or not the
	// last call has returned. After a success it sends the overdue commands again.
	Redial(ctx context.Context, key string) error
}

// Pooled is a [Conn] whose Send needs a connection to itself, from a pool that may
// be small. It must be a [Redialer], or wait for replies only until the context's deadline.
// Operations that the pool has no room for then wait in the store's own queue, where renewals
// go first. Without it, batches wait in the pool, and may get a connection too late to use it.
type Pooled interface {
	// PoolSize is how many connections to one server can be in use at once, or 0
	// if there is no limit.
	PoolSize() int
}

// Borrower is a [Conn] whose client has connections that can be interrupted.
// A caller that is alone, and makes one request after another, then sends them
// on its own goroutine. Without it, each request passes through another goroutine,
// so that the caller can leave at any time. It is not used on a Cluster.
type Borrower interface {
	// Borrow takes a connection from the client, for a fraction of a second. It
	// may block. It returns [errors.ErrUnsupported] if, as the client is set up,
	// it could not keep the promise of [Borrowed.Interrupt].
	Borrow(ctx context.Context) (Borrowed, error)
}

// Borrowed is one connection, which one goroutine at a time sends on.
type Borrowed interface {
	// Send is [Conn.Send] for one command, with no time limit.
	Send(cmd *Command)
	// Interrupt closes the connection. It may be called during Send, which then
	// returns at once, whatever the server and the network do.
	Interrupt()
	// Return gives the connection back, or disposes of it after Interrupt. It
	// is the last call, and comes after the others have returned.
	Return()
}
