package main

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/locker/locker/cmd/lockctl/internal/doctor"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

// record is a lock in JSON. A JSON string cannot hold invalid UTF-8, so text
// that has any comes with its exact bytes as well.
type record struct {
	Time       time.Time      `json:"time,omitzero"`
	Key        string         `json:"key"`
	KeyBytes   []byte         `json:"key_base64,omitempty"`
	Kind       string         `json:"kind"`
	Permits    int            `json:"permits,omitempty"`
	TTL        int64          `json:"ttl_ms"`
	Waiters    int            `json:"waiters"`
	Holders    []holderRecord `json:"holders"`
	Queue      []waiterRecord `json:"queue,omitzero"`
	Remembered int64          `json:"remembered_ms,omitempty"`
}

type holderRecord struct {
	Fence         int64  `json:"fence"`
	TTL           int64  `json:"ttl_ms"`
	Held          *int64 `json:"held_ms,omitempty"`
	Released      bool   `json:"released,omitempty"`
	Weight        int    `json:"weight,omitempty"`
	Metadata      string `json:"metadata"`
	MetadataBytes []byte `json:"metadata_base64,omitempty"`
}

type waiterRecord struct {
	Kind          string `json:"kind"`
	Permits       int    `json:"permits,omitempty"`
	Weight        int    `json:"weight,omitempty"`
	Waited        int64  `json:"waited_ms"`
	Metadata      string `json:"metadata"`
	MetadataBytes []byte `json:"metadata_base64,omitempty"`
}

func newRecord(info *lockInfo) record {
	r := record{
		Key: info.Key, KeyBytes: bytesIfInvalid(info.Key), Kind: info.Kind.String(), Permits: info.Permits,
		TTL: milliseconds(info.TTL), Waiters: info.Waiters, Holders: []holderRecord{}, Remembered: info.Remembered.Milliseconds(),
	}
	for _, h := range info.Holders {
		holder := holderRecord{
			Fence: h.Fence, TTL: milliseconds(h.TTL), Released: h.Released, Weight: h.Weight,
			Metadata: h.Metadata, MetadataBytes: bytesIfInvalid(h.Metadata),
		}
		if d, known := heldFor(h, time.Now()); known {
			holder.Held = new(d.Milliseconds())
		}
		r.Holders = append(r.Holders, holder)
	}
	if info.queue != nil {
		r.Queue = []waiterRecord{}
	}
	for _, w := range info.queue {
		r.Queue = append(r.Queue, waiterRecord{w.Kind.String(), w.Permits, w.Weight, w.Waited.Milliseconds(), w.Metadata, bytesIfInvalid(w.Metadata)})
	}
	return r
}

func bytesIfInvalid(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

func milliseconds(ttl time.Duration) int64 {
	if ttl < 0 {
		return -1
	}
	return ttl.Milliseconds()
}

func printJSON[T record | []record | doctor.Report](value T) error {
	return printDocument(json.MarshalIndent(value, "", "  "))
}

func printJSONLine(r record) error { return printDocument(json.Marshal(r)) }

func printDocument(document []byte, err error) error {
	if err != nil {
		return &exit.Error{Code: exit.Output, Cause: err}
	}
	return write(append(escapeJSON(document), '\n'))
}
