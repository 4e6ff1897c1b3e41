// Package simulation runs real clients over the memory backend, in fake time, behind
// a network that fails. It then checks what the callers were told, and what they
// cost the store.
//
// A workload turns a seed into a plan: the clients, their calls, and a schedule of
// faults. The seed also decides the fate of each message. It cannot decide the order
// of goroutines that run at the same instant, so a replay may need a few tries.
//
// The default run is short. For a long one, and to replay one seed with more history:
//
//	go test ./test/simulation -run TestSimulation -timeout 0 -seeds 5000
//	go test ./test/simulation -run TestSimulation/mixed -seed 7 -seeds 1 -history 500 -count 5
//
// To cover a new feature, make its call in run_test.go, pass its operations through
// network_test.go, and draw it in workloads_test.go. A new promise gets a check in
// checks_test.go, and a fault in planted_test.go that the check must catch.
package simulation
