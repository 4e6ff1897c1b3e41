package sqlstore

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/locker/locker/internal/store/sqlconn"
)

// dialect is what differs between databases. It moves rows, and knows no rule of a lock.
// Each method that takes a connection is one transaction, which has ended when it returns.
type dialect interface {
	// load reads rows. A key's rows are from one instant.
	load(context.Context, *sqlconn.Conn, *query) (*snapshot, error)
	// commit writes the keys that are still as they were loaded, and all the other changes.
	commit(context.Context, *sqlconn.Conn, *changes) (*verdict, error)
	// extend makes leases last longer, without changing their keys' versions.
	extend(context.Context, *sqlconn.Conn, []extension) ([]extended, error)
	// takeDue returns keys that are due, and puts them off by putOffTime.
	takeDue(context.Context, *sqlconn.Conn, dueKeys) ([]hash, error)
	// list returns the names of the next keys after a hash, in order of their hashes. With leased,
	// it passes over those that have no lease.
	list(ctx context.Context, c *sqlconn.Conn, after []byte, most int, leased bool) ([]string, error)

	// guard ties tx to a lease, and reports whether the lease is there.
	guard(context.Context, Tx, *guardRequest) (held bool, err error)
	// migrate brings the schema up to date. onlyConn says that the DB has no other connection.
	migrate(ctx context.Context, c *sqlconn.Conn, onlyConn bool) error
	// classify gives a driver's error its class in the backend contract, and its cure.
	classify(error) error
}

// serverDialect is the rest of a dialect whose database has a server.
type serverDialect interface {
	// mark replaces the marker that a snapshot shows, unless that has changed.
	mark(ctx context.Context, c *sqlconn.Conn, loaded *snapshot, marker []byte) error
	// shortcut applies those of the steps that it can, which may be none.
	shortcut(context.Context, *sqlconn.Conn, *calmServer, []shortStep) (*shortResult, error)
}

// hash stands for a key, which may be too long for an index.
type hash [sha256.Size]byte

func hashOf(key string) hash { return sha256.Sum256([]byte(key)) }

// micros is a duration in microseconds, or a time as the duration since 1970.
type micros int64

// toMicros rounds up, since a lease must last at least its TTL.
func toMicros(d time.Duration) micros { return micros((d + time.Microsecond - 1) / time.Microsecond) }

func (m micros) duration() time.Duration { return time.Duration(m) * time.Microsecond }

// at rounds up too. The zero time is 0.
func at(t time.Time) micros {
	if t.IsZero() {
		return 0
	}
	return micros(t.Add(time.Microsecond - 1).UnixMicro())
}

func (m micros) time() time.Time {
	if m == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(m))
}

// The schemas explain the columns of the rows below.

type keyRow struct {
	hash           hash
	version        int64
	waiting, small bool
	due, booked    micros
	state          []byte
	name           string
	// inline is a lease that the dialect keeps in the key's own row, as it was loaded. It is
	// among the key's entries too.
	inline entryRow
}

// kind is the sort of an entry. The numbers are stored.
type kind int

const (
	leaseEntry kind = iota + 1
	placeEntry
	tombstoneEntry
	foundEntry
	valueEntry
)

type entryID struct {
	kind  kind
	token string
}

type entryRow struct {
	entryID
	pos     int64
	fence   int64
	address string
	data    string
}

type addressRow struct {
	name        string
	heard       micros
	beat, epoch int64
}

type mailRow struct {
	address, token string
	attempt, beat  int64
	key            string // only as loaded; a change's mail is for its own key
}

// query says what to load.
type query struct {
	addresses []string
	mail      []mailbox
	// keys come with their entries if they are small.
	keys  []hash
	parts []*part
}

// mailbox asks for an address's mail up to some age.
type mailbox struct {
	address string
	age     time.Duration
}

// maxMail is the most mail that a load returns.
const maxMail = 4096

// part is a key with its first entries of each kind, by pos, and some others by name.
type part struct {
	hash                  hash
	leases, places, marks int
	named                 []entryID
}

// snapshot is what was loaded. Keys and addresses that have no row are left out.
type snapshot struct {
	now micros
	// server names the server, if there is one, and its start. durable says that the server puts each commit on disk.
	server  string
	durable bool
	marker  []byte

	fence                          int64
	heard, silenceBegan, graceEnds micros
	nextDue                        micros // of any key with a queue; only with mail, and 0 if there is none

	keys      map[hash]*loadedKey
	addresses map[string]addressRow // those asked for, and those of the places
	mail      []mailRow
}

func newSnapshot() *snapshot {
	return &snapshot{keys: make(map[hash]*loadedKey), addresses: make(map[string]addressRow)}
}

type loadedKey struct {
	keyRow
	entries []loadedEntry
}

type loadedEntry struct {
	entryRow
	// recorded is the end of the record that a transaction wrote under this lease, or 0.
	recorded           micros
	value, fingerprint string
}

// changes are what to commit. Each list is in the order in which its rows are to be locked.
type changes struct {
	server    string // nothing is written on another
	keys      []*keyChange
	addresses []addressRow // merged with what is there: each column only rises
	received  []mailRow    // deleted, unless a later attempt's has replaced it

	silenceBegan, graceEnds micros // 0 unless a silence has ended
}

// keyChange is written whole or not at all. It loses if the key's version is not the one that it
// expects, or if any of its checks fails. A key that was loaded as absent also loses if the shared
// fence has passed base.
type keyChange struct {
	keyRow
	loaded, base int64
	// These are for slot.go. A change that loses by its version books a slot of length slotTime, and
	// one that yields loses on purpose, to book one. ownSlot is the end of the slot that it has already.
	// If it wins, and no later slot is booked, it frees the rest of that slot.
	slotTime, ownSlot micros
	yields            bool

	entries int // how many the key then has
	checks  []leaseCheck
	drops   []entryID // before the puts
	puts    []entryPut
	mail    []mailRow
	dropKey bool // and raise the shared fence to loaded
}

func (c *keyChange) expected() int64 {
	if c.yields {
		return -1
	}
	return c.loaded
}

// leaseCheck is for a lease that is changed, since renewals and records do not show in the version.
type leaseCheck struct {
	token string
	// lapsedAt, if positive, is the end at which it was found lapsed, and which it must still have.
	lapsedAt int64
	// unguarded also requires that no transaction guards the lease, or has changed recorded.
	unguarded bool
	recorded  micros
	ends      bool // the lease is among the drops
}

// entryPut never shortens a lease that was held and stays so, since that may have been renewed.
type entryPut struct {
	entryRow
	firstFence int64 // set for a new lease
}

// verdict is what came of a commit.
type verdict struct {
	now     micros
	lost    []bool     // by the index of the key
	booked  []micros   // the end of the slot that it has booked, or 0
	guarded [][]string // the tokens of its checks that failed for a guard
}

func newVerdict(c *changes) *verdict {
	return &verdict{lost: make([]bool, len(c.keys)), booked: make([]micros, len(c.keys)), guarded: make([][]string, len(c.keys))}
}

type extension struct {
	hash  hash
	token string
	fence int64 // or 0 for any
	ttl   micros
}

type extended uint8

const (
	notHeld   extended = iota
	heldShort          // another extension of the same lease took this one's place
	heldLong
)

// dueKeys selects keys by their columns waiting and due.
type dueKeys struct {
	waiting bool
	dueFor  time.Duration
	most    int
	// forget, if positive, also has the addresses and the mail deleted that are older than this.
	forget time.Duration
}

// putOffTime is how long a client has to deal with due keys before another takes them. The odd
// microsecond tells them from keys that are due a second from now for reasons of their own.
const putOffTime = time.Second + time.Microsecond

type guardRequest struct {
	hash        hash
	token       string
	fence       int64 // the lease must have been granted with no larger one; 0 for any
	timeout     time.Duration
	remember    micros // if positive, the record is written
	value       []byte
	fingerprint string
}
