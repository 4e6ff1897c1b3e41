// Package clients has only tests. They take locks through clients that carry
// third parties' instrumentation, which the root module must not require.
package clients
