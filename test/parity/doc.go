// Package parity runs random sequences of operations against the Redis backend
// and the memory backend, and requires the same answers, holders, waiters and
// wake-ups from both. The seed is fixed. To search further:
//
//	go test ./test/parity -rapid.seed 0 -rapid.checks 2000
package parity
