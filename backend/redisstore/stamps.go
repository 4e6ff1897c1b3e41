package redisstore

import (
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// An address's number is its score in a partition's set. Times are below these.
	leastAddressNumber = 1 << 52
	// recentStamps is about how many answers can overtake one another.
	recentStamps = 1024
	// farAhead is more stamps than a partition gives out between two requests.
	farAhead = 1 << 24
)

// stamps lets a partition notice that it has been rolled back, by a failover or an old
// snapshot, and has lost places that clients count on.
//
// The partition counts an address's requests for places, and answers each with that
// count: its stamp. Every request and heartbeat carries the highest stamp so far. If the
// partition has a lower one, it starts a new epoch.
type stamps struct {
	byAddress sync.Map // of *addressStamps
}

type addressStamps struct {
	mu      sync.Mutex
	used    time.Time     // by the address's latest request or heartbeat
	highest map[int]int64 // by partition
	recent  [recentStamps]stamp
}

type stamp struct {
	partition int
	count     int64
}

func (s *stamps) highest(address string, partition int) int64 {
	found, ok := s.byAddress.Load(address)
	if !ok {
		return 0
	}
	a := found.(*addressStamps)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used = time.Now()
	return a.highest[partition]
}

// note takes in the stamp of an answer.
func (s *stamps) note(address string, st stamp) {
	found, ok := s.byAddress.Load(address)
	if !ok {
		s.forgetUnused()
		found, _ = s.byAddress.LoadOrStore(address, &addressStamps{used: time.Now(), highest: make(map[int]int64)})
	}
	a := found.(*addressStamps)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.highest[st.partition] = max(a.highest[st.partition], st.count)
	// A request that was already on its way during the rollback brings the count up again
	// unnoticed. But then two answers have the same stamp.
	seen := &a.recent[(st.count+int64(st.partition))%recentStamps]
	if *seen == st {
		a.highest[st.partition] += farAhead
	}
	*seen = st
}

// endEpochs makes every partition start new epochs, because a server has been replaced.
// Stamps alone would miss the rollback if the answer with the repeated one were lost.
func (s *stamps) endEpochs() {
	for _, found := range s.byAddress.Range {
		a := found.(*addressStamps)
		a.mu.Lock()
		for partition := range a.highest {
			a.highest[partition] += farAhead
		}
		a.mu.Unlock()
	}
}

// forgetUnused drops the addresses that the partitions have forgotten too. An address
// may get a stamp and never listen, as when its client closes during its first request.
func (s *stamps) forgetUnused() {
	for address, found := range s.byAddress.Range {
		a := found.(*addressStamps)
		a.mu.Lock()
		if time.Since(a.used) >= backend.AddressMemory {
			s.byAddress.Delete(address)
		}
		a.mu.Unlock()
	}
}

// addressNumber is the top 52 bits of an FNV-1a hash that is multiplied once more, to
// spread it evenly. If two addresses share a number, each makes the other ask again.
func addressNumber(address string) int64 {
	hash := uint64(14695981039346656037)
	for i := range len(address) {
		hash = (hash ^ uint64(address[i])) * 1099511628211
	}
	return leastAddressNumber + int64(hash*0x9e3779b97f4a7c15>>12)
}
