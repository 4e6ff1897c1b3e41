package main

import "strings"

// measure is one figure that every subject may have.
type measure struct {
	title                  string
	benchmark, added, unit string
	decimals               int
	worst                  bool // the largest of the runs counts, and not their median
}

func median(title, benchmark, added, unit string, decimals int) measure {
	return measure{title: title, benchmark: benchmark, added: added, unit: unit, decimals: decimals}
}

func worst(title, benchmark, unit string) measure {
	return measure{title: title, benchmark: benchmark, unit: unit, worst: true}
}

func (m measure) higherIsBetter() bool { return strings.HasSuffix(m.unit, "/s") }

var (
	manyKeys  = median("256 keys, cycles/s", "ManyKeys", "0ms", "cycles/s", 0)
	clientCPU = median("256 keys, client's CPU in µs a cycle", "ManyKeys", "0ms", "cpu-µs/cycle", 1)
	crowded   = median("256 keys beside a busy loop, cycles/s", "ShortOfCPU", "0ms", "cycles/s", 0)
	oneCaller = median("One caller, cycles/s", "OneCaller", "0ms", "cycles/s", 0)
	hotWait   = median("Hot key, p99 wait in ms", "HotKey", "0ms", "p99-wait-ms", 0)
	hotRate   = median("Hot key, grants/s", "HotKey", "0ms", "grants/s", 0)
	handOff   = median("Hand-off, median in ms", "HandOff", "0ms", "median-ms", 2)
	saleNear  = median("Flash sale, grants/s", "FlashSale", "0ms", "grants/s", 0)
	saleFar   = median("Flash sale, 1 ms trips and holds, grants/s", "FlashSale", "1ms", "grants/s", 0)

	// general is a table at each latency.
	general = []measure{
		manyKeys, clientCPU, oneCaller, median("Allocations a cycle", "OneCaller", "0ms", "allocs/cycle", 0),
		hotWait, median("Hot key, Jain's index", "HotKey", "0ms", "jain", 3), hotRate, handOff,
	}
	extremes = []measure{
		saleNear, median("Jain's index over the clients", "FlashSale", "0ms", "jain-clients", 3),
		saleFar, median("Jain's index over the clients", "FlashSale", "1ms", "jain-clients", 3),
		crowded,
	}
	charted = []measure{manyKeys, oneCaller, hotWait, handOff, saleNear, saleFar}

	// scale is what only this library is measured at.
	scale = []measure{
		median("256 keys on a Cluster of three masters, cycles/s", "Cluster", "", "cycles/s", 0),
		median("`LockAll` of 1,024 free keys, in round trips of 1 ms", "LockAll", "1ms", "trips", 1),
		median("The same, in round trips of 10 ms", "LockAll", "10ms", "trips", 1),
		worst("100,000 locks through a 4.5 s pause: locks lost", "Pause", "lost"),
		worst("Goroutines at the peak", "Pause", "peak-goroutines"),
		median("Heap for each lock with its context, in bytes", "Pause", "", "context-B/lock", 0),
		worst("60,000 locks, 100 ms from Redis: locks lost", "Far", "lost"),
		worst("A million locks with a TTL of a minute: locks lost", "Million", "lost"),
		worst("Goroutines at the peak", "Million", "peak-goroutines"),
		median("Heap for each lock, in bytes", "Million", "", "B/lock", 0),
		median("The same with its context", "Million", "", "context-B/lock", 0),
		median("30,000 waiters on one key: Redis busy, in %", "Waiters", "", "busy-%", 1),
		median("They have a turn each, in ms", "Waiters", "", "many-ms", 0),
		median("3,000 waiters, in ms", "Waiters", "", "few-ms", 0),
		median("Growth from the one to the other", "Waiters", "", "growth", 1),
		worst("Waiters served out of order", "Waiters", "out-of-order"),
	}
)

// comparison sets one of our figures against the best of some peers'.
type comparison struct {
	measure
	library string // ours
	against rivals
}

type rivals struct {
	title   string
	include func(rival subject, client string) bool
}

var (
	bestPeer    = rivals{"the best peer", func(s subject, _ string) bool { return s.peer() }}
	rueidislock = rivals{"rueidislock", func(s subject, _ string) bool { return s.library == "rueidislock" }}
	sameFloor   = rivals{"the floor on the same client", func(s subject, client string) bool { return s == subject{floor, client} }}
	redsync     = rivals{"redsync on the same client, or on rueidis for valkeygo", func(s subject, client string) bool {
		if client == "valkeygo" {
			client = "rueidis" // of which valkey-go is a fork; redsync is not measured on it
		}
		return s == subject{"redsync", client}
	}}

	comparisons = []comparison{
		{manyKeys, locker, bestPeer},
		{clientCPU, locker, sameFloor},
		{crowded, locker, bestPeer},
		{oneCaller, locker, redsync},
		{hotRate, locker, bestPeer},
		{hotWait, locker, bestPeer},
		{handOff, locker, rueidislock},
		{saleNear, locker, bestPeer},
		{saleNear, lockerLocal, bestPeer},
		{saleFar, locker, bestPeer},
		{saleFar, lockerLocal, bestPeer},
	}
)
