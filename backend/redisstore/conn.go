package redisstore

import "context"

// Conn is what an adapter makes of a Redis client. It carries commands and
// knows nothing of locks. Its methods are called concurrently.
type Conn interface {
	// Send runs the commands and sets the Reply or the Err of each.
	//
	// It must not send a command again once that may have run. It should give
	// up at the context's deadline, but no caller is kept waiting if it does
	// not. It leaves a server's error text as it is, and wraps an error that
	// no retry can mend, such as a closed client's, in [backend.ErrRefused].
	//
	// On a Cluster, a lone command follows MOVED and ASK. Several commands are
	// for one master, that of the first command's key, and may fail with a
	// redirection. If the last of them has no key, it is WAIT, which counts
	// only the writes of its own connection: then all must go over one
	// connection, and none may follow a redirection.
	Send(ctx context.Context, cmds []Command)

	// Subscribe subscribes to channel on a connection that no other command
	// is waiting for. It calls ready when the server has confirmed that, and
	// message for each message; neither blocks. It returns when the connection
	// fails or ctx ends, having closed the connection.
	Subscribe(ctx context.Context, channel string, ready func(), message func(payload string)) error
}

// Command is one Redis command and its outcome.
type Command struct {
	// Args are the command's name and its arguments.
	Args []string
	// KeyIndex is the index in Args of the key that routes the command on a
	// Cluster, or 0 if there is none.
	KeyIndex int

	// Reply is a string, or an integer in decimal. No command that the store
	// sends has a reply of another type.
	Reply string
	Err   error
}
