// Package promises holds end-to-end tests of the guarantees on one Redis server.
// Each has a redis-server of its own, with network faults from a proxy and with
// processes that are killed and frozen. Those that depend on the Redis client
// run on every adapter.
//
// The tests assert order, counts and outcomes. Where a key must go "soon", its
// TTL is far longer than the test waits, so that expiry cannot explain it.
package promises
