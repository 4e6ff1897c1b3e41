package postgres

import (
	"bytes"
	"encoding/hex"
	"time"

	"github.com/locker/locker/backend"
)

// transaction is what the schema's apply takes.
type transaction struct {
	LockDelay  micros     `json:"lock_delay"`
	KnownEpoch int64      `json:"known_epoch"`
	Lane       lane       `json:"lane"`
	Requests   []*request `json:"ops"`
}

// answer is what apply returns for a transaction.
type answer struct {
	Epoch     int64   `json:"epoch"` // 0 if the store has no lock delay
	DelayLeft micros  `json:"delay_left"`
	Replies   []reply `json:"replies"`
}

// request is the schema's type of that name, and a few fields that the schema reads
// from the JSON. What is left out is null there.
type request struct {
	ID          int     `json:"id"`
	Op          string  `json:"op"`
	KeyHash     bytea   `json:"key_hash,omitempty"`
	TokenHash   bytea   `json:"token_hash,omitempty"`
	Key         bytea   `json:"key,omitempty"`
	TTL         micros  `json:"ttl,omitempty"`
	Fence       int64   `json:"fence,omitempty"`
	Mode        string  `json:"mode,omitempty"`
	Permits     int     `json:"permits,omitempty"`
	Weight      int     `json:"weight,omitempty"`
	Resizable   bool    `json:"resizable,omitempty"`
	Metadata    bytea   `json:"metadata,omitempty"`
	MinFence    int64   `json:"min_fence,omitempty"`
	Once        bool    `json:"once,omitempty"`
	WantValue   bool    `json:"want_value,omitempty"`
	Channel     string  `json:"channel,omitempty"`
	Wake        string  `json:"wake,omitempty"`
	KnownHolder int64   `json:"known_holder,omitempty"`
	Tombstone   bool    `json:"tombstone,omitempty"`
	Linger      micros  `json:"linger,omitempty"`
	Remember    micros  `json:"remember,omitempty"`
	Value       bytea   `json:"value,omitempty"`
	Successor   bytea   `json:"successor,omitempty"`
	Adopt       int64   `json:"adopt,omitempty"`
	Lead        micros  `json:"lead,omitempty"`
	Fences      []int64 `json:"fences,omitempty"`
	After       bytea   `json:"after,omitempty"`
	Count       int     `json:"count,omitempty"`

	Attempt  int64     `json:"attempt,omitempty"`
	Beat     int64     `json:"beat,omitempty"`
	Received []receipt `json:"received,omitempty"`
}

// receipt names a wake-up that a heartbeat has brought.
type receipt struct {
	TokenHash bytea `json:"token_hash"`
	Attempt   int64 `json:"attempt"`
}

// wakeUp is a wake-up in the reply to a heartbeat.
type wakeUp struct {
	Payload string `json:"payload"`
	Key     bytea  `json:"key"`
}

// size is about how long the request is in JSON.
func (r *request) size() int {
	return 256 + 2*(len(r.Key)+len(r.Metadata)+len(r.Value)) + 17*len(r.Fences) + 80*len(r.Received)
}

// reply is the answer to the request with the same ID.
type reply struct {
	ID      int     `json:"id"`
	Outcome outcome `json:"outcome"`
	Fence   int64   `json:"fence"`
	Value   bytea   `json:"value"`
	Permits int     `json:"permits"`

	Fingerprint bytea `json:"fingerprint"` // of the record, if an acquire's outcome is done

	Due bool `json:"due"` // some key needs to be advanced

	Holder  *party   `json:"holder"`
	Epoch   int64    `json:"epoch"`   // the address's, for a heartbeat or a token that has a place
	Recheck micros   `json:"recheck"` // when the key may be the token's with no wake-up, if that is soon
	Wakes   []wakeUp `json:"wakes"`

	Delayed bool                `json:"delayed"` // the holders leave room, and a lock delay is in force
	delay   *backend.DelayError // the one that the transaction ran under, if any

	States  []state `json:"states"`
	After   bytea   `json:"after"`
	Waiters []party `json:"waiters"`
	More    bool    `json:"more"`
}

type outcome string

const (
	outcomeOK       outcome = "ok"
	outcomeGranted  outcome = "granted"
	outcomeBusy     outcome = "busy"
	outcomeDone     outcome = "done"
	outcomeLost     outcome = "lost"
	outcomeMismatch outcome = "mismatch" // the holders have another number of permits
	outcomeGuarded  outcome = "guarded"  // a ticket's lease is still tied to a transaction
	outcomeDeferred outcome = "deferred" // the request did not run, and is to be sent again
)

type state struct {
	Key     bytea   `json:"key"`
	Holders []party `json:"holders"`
	Waiters int     `json:"waiters"`
	Record  *party  `json:"record"`
}

// party is a holder, a waiter or a record.
type party struct {
	Fence    int64  `json:"fence"`
	TTL      micros `json:"ttl"`
	Waited   micros `json:"waited"`
	Mode     string `json:"mode"`
	Permits  int    `json:"permits"`
	Weight   int    `json:"weight"`
	Released bool   `json:"released"`
	Claimed  bool   `json:"claimed"`
	Metadata bytea  `json:"metadata"`
}

func (p *party) holder() backend.Holder {
	return backend.Holder{
		Fence: p.Fence, Metadata: string(p.Metadata), TTL: p.TTL.duration(), Weight: p.shownWeight(),
		Released: p.Released, Claimed: p.Claimed,
	}
}

// shownWeight is the weight as the contract reports it.
func (p *party) shownWeight() int {
	if p.Weight > 1 {
		return p.Weight
	}
	return 0
}

const (
	modeExclusive = "exclusive"
	modeShared    = "shared"
	modePermits   = "permits"
)

func modeName(m backend.Mode) string {
	switch {
	case m.Shared:
		return modeShared
	case m.Permits > 0:
		return modePermits
	default:
		return modeExclusive
	}
}

// bytea is any bytes, in PostgreSQL's hex format.
type bytea string

var hexPrefix = []byte(`\x`)

func (b bytea) MarshalText() ([]byte, error) {
	text := append(make([]byte, 0, len(hexPrefix)+2*len(b)), hexPrefix...)
	return hex.AppendEncode(text, []byte(b)), nil
}

func (b *bytea) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, bytes.TrimPrefix(text, hexPrefix))
	*b = bytea(raw)
	return err
}

type micros int64

// toMicros rounds up, since a lease must last at least its TTL.
func toMicros(d time.Duration) micros {
	m := micros(d / time.Microsecond)
	if d%time.Microsecond > 0 {
		m++
	}
	return m
}

func (m micros) duration() time.Duration { return time.Duration(m) * time.Microsecond }
