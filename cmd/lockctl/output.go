package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

// blank fills a cell that has no value.
const blank = "-"

func cell(s string) string { return cmp.Or(escapeCell(s), blank) }

const (
	holdersHeader    = "KEY\tKIND\tWAITERS\tTTL\tFENCE\tHELD\tHOLDER"
	contentionHeader = "KEY\tKIND\tWAITERS\tTTL\tFENCE\tFOR\tWHO"
	recordsHeader    = "KEY\tREMEMBERED"

	// listedWaiters is how many of each key's waiters a list shows.
	listedWaiters = 10
)

func table(header string, locks []*lockInfo, rowsOf func(*lockInfo) []string) []byte {
	rows := []string{header}
	for _, l := range locks {
		rows = append(rows, rowsOf(l)...)
	}
	return align(rows)
}

// holderRows has a row for each holder, or one for a key that has none.
func holderRows(l *lockInfo) (rows []string) {
	start := fmt.Sprintf("%s\t%s\t%d", escapeCell(l.Key), describeKind(l.Info), l.Waiters)
	if len(l.Holders) == 0 {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%[3]s\t%[3]s", start, formatTTL(l.TTL), blank))
	}
	for _, h := range l.Holders {
		held := blank
		if d, known := heldFor(h, time.Now()); h.Released {
			held = "released"
		} else if known {
			held = formatAge(d)
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%s\t%s", start, formatTTL(h.TTL), h.Fence, held, cell(h.Metadata)))
	}
	return rows
}

// contentionRows is holderRows, and then a row for each of the first waiters.
func contentionRows(l *lockInfo) []string {
	rows := holderRows(l)
	for _, w := range l.queue[:min(len(l.queue), listedWaiters)] {
		rows = append(rows, fmt.Sprintf("%s\twaits:%s\t%s\t%[3]s\t%[3]s\t%s\t%s",
			escapeCell(l.Key), describeWish(w), blank, formatAge(w.Waited), cell(w.Metadata)))
	}
	return rows
}

func recordRows(l *lockInfo) []string {
	return []string{escapeCell(l.Key) + "\t" + rounded(l.Remembered).String()}
}

func queueTable(queue []locker.Waiter) []byte {
	rows := []string{"PLACE\tWANTS\tWAITED\tWAITER"}
	for i, w := range queue {
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s", i+1, describeWish(w), formatAge(w.Waited), cell(w.Metadata)))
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

// describeWish says what kind of hold a waiter wants.
func describeWish(w locker.Waiter) string {
	if w.Kind != locker.KindPermits {
		return w.Kind.String()
	}
	return fmt.Sprintf("permits(%d/%d)", max(w.Weight, 1), w.Permits)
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

func formatAge(d time.Duration) string { return d.Truncate(time.Second).String() }

func rounded(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

func write(output []byte) error {
	if _, err := os.Stdout.Write(output); err != nil {
		return &exit.Error{Code: exit.Output, Cause: err}
	}
	return nil
}
