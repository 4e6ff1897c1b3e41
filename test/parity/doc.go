// Package parity holds a store to the machine, which defines the rules of a lock.
// It runs random programs of operations on the store and on the memory backend,
// which runs the machine. After each operation it requires the same answer, holders,
// waiters and wake-ups from both. The seed is fixed. To search further:
//
//	go test ./test/parity -rapid.seed 0 -rapid.checks 2000
package parity
