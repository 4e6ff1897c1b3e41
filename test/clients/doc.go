// Package clients has only tests. Its folders test one adapter each, and run
// with both the oldest and the newest clients. The tests here take locks through
// third parties' instrumentation, which the root module must not require.
//
// An adapter's own package has no test that starts a real server. The test kit
// talks to servers through go-redis, and "go mod tidy" would record that in the
// go.sum of all who use the adapter.
package clients
