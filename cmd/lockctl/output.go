package main

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

// blank fills a cell that has no value.
const blank = "-"

func cell(s string) string { return cmp.Or(escapeCell(s), blank) }

// table has a row for each holder, or one for a key that has none.
func table(locks map[string]locker.Info) []byte {
	rows := []string{"KEY\tKIND\tWAITERS\tTTL\tFENCE\tHELD\tHOLDER"}
	for _, key := range slices.Sorted(maps.Keys(locks)) {
		info := locks[key]
		start := fmt.Sprintf("%s\t%s\t%d", escapeCell(key), describeKind(info), info.Waiters)
		if len(info.Holders) == 0 {
			rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%[3]s\t%[3]s", start, formatTTL(info.TTL), blank))
		}
		for _, h := range info.Holders {
			held := blank
			if d, known := heldFor(h, time.Now()); h.Released {
				held = "released"
			} else if known {
				held = d.Truncate(time.Second).String()
			}
			rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%s\t%s", start, formatTTL(h.TTL), h.Fence, held, cell(h.Metadata)))
		}
	}
	return align(rows)
}

func queueTable(queue []backend.Waiter) []byte {
	rows := []string{"PLACE\tWANTS\tWAITER"}
	for i, w := range queue {
		wants := kindOf(w.Mode).String()
		if w.Mode.Permits > 0 {
			wants = fmt.Sprintf("permits(%d/%d)", max(w.Weight, 1), w.Mode.Permits)
		}
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s", i+1, wants, cell(w.Metadata)))
	}
	return align(rows)
}

// align lines up the cells of rows, which tabs separate.
func align(rows []string) []byte {
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, row)
	}
	_ = columns.Flush() // a buffer does not fail
	return text.Bytes()
}

func kindOf(mode backend.Mode) locker.Kind {
	switch {
	case mode.Shared:
		return locker.KindShared
	case mode.Permits > 0:
		return locker.KindPermits
	}
	return locker.KindExclusive
}

func describeKind(info locker.Info) string {
	if info.Kind != locker.KindPermits {
		return info.Kind.String()
	}
	taken := 0
	for _, h := range info.Holders {
		taken += max(h.Weight, 1)
	}
	return fmt.Sprintf("permits(%d/%d)", taken, info.Permits)
}

func describeHolder(h locker.Holder) string {
	if h.Released {
		return "(released) " + cell(h.Metadata)
	}
	return cell(h.Metadata)
}

// heldFor estimates how long ago a holder was granted its lock. A fence is the
// server's time of the grant in microseconds, unless its counter had run ahead.
func heldFor(h locker.Holder, now time.Time) (d time.Duration, known bool) {
	const skew, tooLong = time.Minute, 10 * 365 * 24 * time.Hour
	d = now.Sub(time.UnixMicro(h.Fence))
	return max(d, 0), !h.Released && d > -skew && d < tooLong
}

func formatTTL(ttl time.Duration) string {
	switch {
	case ttl < 0:
		return "forever"
	case ttl == 0:
		return blank
	}
	return rounded(ttl).String()
}

func rounded(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

func write(output []byte) error {
	if _, err := os.Stdout.Write(output); err != nil {
		return &exit.Error{Code: exit.Output, Cause: err}
	}
	return nil
}
