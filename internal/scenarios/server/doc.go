// Package server holds end-to-end tests of the guarantees on one Redis server.
// Each runs on all three adapters against a redis-server of its own, with
// network faults from a proxy and with processes that are killed and frozen.
//
// The tests assert order, counts and outcomes. Where a key must go "soon", its
// TTL is far longer than the test waits, so that expiry cannot explain it.
package server
