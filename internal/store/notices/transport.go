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

// Transport is how a [Hub] reaches one kind of server.
type Transport struct {
	// Serve opens a connection and serves line on it. It returns when the connection
	// fails or ctx ends, having closed the connection.
	Serve func(ctx context.Context, line Line) error
	// Probe publishes a message on channel by the same route as a real notice. The
	// channel's listeners receive that message, and must ignore it.
	Probe func(ctx context.Context, channel string) error
	// Refused reports whether an error of Serve, Probe or [Line.Answer] means that the
	// server forbids the request, so that a new connection would not help.
	Refused func(error) bool

	// Unsubscribes says that Serve reads [Line.Unsubscribe]. Otherwise the hub gets rid
	// of unused channels by replacing the connection.
	Unsubscribes bool
	// Ping is how often the hub repeats a subscription to see whether the connection
	// still answers. Refused channels are requested again at the same time.
	Ping time.Duration
	// Gate, if set, is a private channel. A new connection subscribes to nothing else
	// until a probe has arrived on it.
	Gate string
}

// Line joins one connection to its hub. Its functions do not block.
type Line struct {
	// Subscribe and Unsubscribe bring channel names, and must be served in the order
	// of arrival. Subscribe may repeat a channel that is already subscribed.
	Subscribe, Unsubscribe <-chan []string
	// Answer takes the server's answer for each name from Subscribe. With an error,
	// the name may be empty. An error that is not a refusal ends the connection.
	Answer func(channel string, err error)
	// Message takes each message that arrives.
	Message func(channel, payload string)
}
