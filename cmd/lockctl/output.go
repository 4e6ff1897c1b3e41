package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/locker/locker"
)

// blank fills a cell that has no value.
const blank = "-"

// printTable prints a row for each holder, or one for a key that has none.
func printTable(locks map[string]locker.Info) error {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tKIND\tWAITERS\tTTL\tFENCE\tHOLDER")
	for _, key := range slices.Sorted(maps.Keys(locks)) {
		info := locks[key]
		kind := info.Kind.String()
		if info.Kind == locker.KindPermits {
			kind = fmt.Sprintf("permits(%d/%d)", len(info.Holders), info.Permits)
		}
		start := fmt.Sprintf("%s\t%s\t%d", escapeCell(key), kind, info.Waiters)
		if len(info.Holders) == 0 {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", start, formatTTL(info.TTL), blank, blank)
		}
		for _, h := range info.Holders {
			fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", start, formatTTL(h.TTL), h.Fence, cmp.Or(escapeCell(h.Metadata), blank))
		}
	}
	_ = table.Flush() // a buffer does not fail
	return write(text.Bytes())
}

func formatTTL(ttl time.Duration) string {
	switch {
	case ttl < 0:
		return "forever"
	case ttl == 0:
		return blank
	}
	return ttl.String()
}

// record is a lock in JSON. A JSON string cannot hold invalid UTF-8, so text
// that has any comes with its exact bytes as well.
type record struct {
	Key      string         `json:"key"`
	KeyBytes []byte         `json:"key_base64,omitempty"`
	Kind     string         `json:"kind"`
	Permits  int            `json:"permits,omitempty"`
	TTL      int64          `json:"ttl_ms"`
	Waiters  int            `json:"waiters"`
	Holders  []holderRecord `json:"holders"`
}

type holderRecord struct {
	Fence         int64  `json:"fence"`
	TTL           int64  `json:"ttl_ms"`
	Metadata      string `json:"metadata"`
	MetadataBytes []byte `json:"metadata_base64,omitempty"`
}

func newRecord(key string, info locker.Info) record {
	r := record{
		Key: key, KeyBytes: bytesIfInvalid(key), Kind: info.Kind.String(), Permits: info.Permits,
		TTL: milliseconds(info.TTL), Waiters: info.Waiters, Holders: []holderRecord{},
	}
	for _, h := range info.Holders {
		r.Holders = append(r.Holders, holderRecord{h.Fence, milliseconds(h.TTL), h.Metadata, bytesIfInvalid(h.Metadata)})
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

func printJSON[T record | []record](value T) error {
	document, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return &exitError{code: exitOutput, cause: err}
	}
	return write(append(escapeJSON(document), '\n'))
}

func write(output []byte) error {
	if _, err := os.Stdout.Write(output); err != nil {
		return &exitError{code: exitOutput, cause: err}
	}
	return nil
}
