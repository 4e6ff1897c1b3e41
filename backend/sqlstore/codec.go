package sqlstore

import (
	"encoding/binary"
	"fmt"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

// This file is the stored format of the columns state, data and marker. Each is a row of
// varints, and of strings with their lengths. A later release may only append fields.

var errUnreadable = fmt.Errorf("%w: a row of the locker tables cannot be read; change them only through the library", backend.ErrRefused)

// codec writes fields, or else reads them, so that one function describes a format both ways.
type codec struct {
	data    []byte
	reading bool
	failed  bool
}

func encode(fields func(*codec)) []byte {
	c := codec{data: make([]byte, 0, 32)}
	fields(&c)
	return c.data
}

func decode(data []byte, fields func(*codec)) error {
	c := codec{data: data, reading: true}
	if fields(&c); c.failed {
		return errUnreadable
	}
	return nil
}

func number[N ~int | ~int64](c *codec, n *N) {
	if !c.reading {
		c.data = binary.AppendVarint(c.data, int64(*n))
		return
	}
	value, size := binary.Varint(c.data)
	*n, c.data, c.failed = N(value), c.data[max(size, 0):], c.failed || size <= 0
}

// length is for a number of things that follow, each of at least one byte.
func (c *codec) length(n int) int {
	if number(c, &n); c.reading && (n < 0 || n > len(c.data)) {
		n, c.failed = 0, true
	}
	return n
}

func (c *codec) text(s *string) {
	if n := c.length(len(*s)); c.reading {
		*s, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *s...)
	}
}

// lastText is text for a last field that is left out if it is empty.
func (c *codec) lastText(s *string) {
	if c.reading && len(c.data) > 0 || !c.reading && *s != "" {
		c.text(s)
	}
}

// flags are one number, with the first as its lowest bit.
func (c *codec) flags(flags ...*bool) {
	var bits int
	for i, f := range flags {
		if *f {
			bits |= 1 << i
		}
	}
	if number(c, &bits); c.reading {
		for i, f := range flags {
			*f = bits>>i&1 != 0
		}
	}
}

// keyState is what a key's row says of the key, besides its entries.
type keyState struct {
	// These count the entries, so that a load need not read them all.
	totals        []total
	places, marks int

	lastPlace int64  // the position of the latest to join
	due       micros // by the machine, while it has places

	recordToken string // empty if there is no record
	recordEnds  micros
	recordKept  micros
	recordBorn  int64 // the version that made it; found waiters count only for that record
	committed   bool
	valueBytes  int
	// dismissTo is the last position that the record found, if some of those were unread.
	dismissTo   int64
	fingerprint string
}

// total sums up the leases that have one Mode.Permits.
type total struct{ permits, leases, weight int }

func (s *keyState) fields(c *codec) {
	if n := c.length(len(s.totals)); c.reading {
		s.totals = make([]total, n)
	}
	for i := range s.totals {
		number(c, &s.totals[i].permits)
		number(c, &s.totals[i].leases)
		number(c, &s.totals[i].weight)
	}
	number(c, &s.places)
	number(c, &s.marks)
	number(c, &s.lastPlace)
	number(c, &s.due)
	c.text(&s.recordToken)
	number(c, &s.recordEnds)
	number(c, &s.recordKept)
	number(c, &s.recordBorn)
	c.flags(&s.committed)
	number(c, &s.valueBytes)
	number(c, &s.dismissTo)
	c.lastText(&s.fingerprint)
	// The shortest states get one size, so that a database can replace one by another in place.
	for !c.reading && len(c.data) < 16 {
		c.data = append(c.data, 0)
	}
}

// leaseData is a lease's entry. Its token and its end have columns of their own, and so has the fence
// of one that is held.
type leaseData struct {
	machine.Lease
	// adopted is the [loadedEntry.recorded] that the machine has taken in.
	adopted micros
}

func (l *leaseData) fields(c *codec) {
	c.flags(&l.Mode.Shared, &l.Claimed, &l.Lingering, &l.Ended, &l.Draining)
	number(c, &l.Mode.Permits)
	number(c, &l.Weight)
	number(c, &l.Fence)
	number(c, &l.adopted)
	c.text(&l.Metadata)
}

// placeData is a place's entry. Its token and its address have columns of their own.
type placeData struct {
	backend.AcquireRequest
	joined micros
}

func (p *placeData) fields(c *codec) {
	c.flags(&p.Mode.Shared, &p.Resizable, &p.Once)
	number(c, &p.Mode.Permits)
	number(c, &p.Weight)
	number(c, &p.Place.Attempt)
	number(c, &p.joined)
	c.text(&p.Metadata)
}

func (m *marker) fields(c *codec) {
	c.text(&m.server)
	c.flags(&m.durable)
	number(c, &m.written)
	number(c, &m.epoch)
	number(c, &m.delayBegan)
	c.text((*string)(&m.cause))
}
