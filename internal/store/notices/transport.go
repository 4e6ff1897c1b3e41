// Package notices receives what a store publishes: wake-ups, breaks and the changes
// of watched keys. A [Hub] keeps one connection subscribed to the channels that have
// listeners, and replaces it when it fails or stops delivering. Each store supplies
// a [Transport], which only carries commands and messages.
//
// Any notice may be lost, so listeners must have a heartbeat or a timer as well.
package notices

import (
	"context"
	"time"
)

// Transport is how a [Hub] reaches one kind of server. It never unsubscribes, which a
// Redis ACL may forbid: the hub replaces a connection to get rid of unused channels.
type Transport struct {
	// Serve opens a connection and subscribes to the channels that it receives, some of
	// them repeatedly. It calls answer for each; with an error, the name may be empty.
	// It returns when the connection fails or ctx ends, having closed the connection.
	Serve func(ctx context.Context, channels <-chan []string, answer func(channel string, err error), message func(channel, payload string)) error
	// Probe publishes a message by the same route as a notice. Listeners must ignore it.
	Probe func(ctx context.Context, channel string) error
	// Refused reports whether the server forbade a request, so that a new connection
	// would not help.
	Refused func(error) bool
	// Ping is how often the hub repeats a subscription to see whether the connection
	// still answers. Refused channels are requested again at the same time.
	Ping time.Duration
	// Patience, if it is over 4 s, is how long the server has to answer a subscription.
	Patience time.Duration
	// Gate, if set, is a private channel. A new connection subscribes to nothing else
	// until a probe has arrived on it.
	Gate string
}
