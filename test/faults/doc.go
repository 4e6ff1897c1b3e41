// Package faults tests locks under faults. Several processes, on different
// Redis clients or on an SQL server, contend for a few keys while their connections,
// their servers and they themselves fail. What they were told is then checked for
// overlapping holders, fences out of order, lost updates and needless losses.
//
// The table in promises_test.go says what each topology keeps under each fault.
// The default run is short. A long one takes a number of operations, which the
// topologies share:
//
//	go test ./test/faults -run TestPromises -v -timeout 0 -seed 7 -operations 1000000
//
// The seed fixes each process's choice of operations, and the order and aim of
// the faults. It cannot fix how the operating system interleaves them.
package faults
