package main

import (
	"fmt"
	"slices"
	"strings"
)

// tables returns the Markdown tables. It leaves out any that has no figures.
func tables(res *results) string {
	var out strings.Builder
	ratios(&out, res)
	for _, added := range []string{"0ms", "1ms"} {
		columns := slices.Clone(general)
		for i := range columns {
			columns[i].added = added
		}
		bySubject(&out, res, added+" added", columns)
	}
	bySubject(&out, res, "", extremes)
	byClient(&out, res, scale)
	return out.String()
}

func bySubject(out *strings.Builder, res *results, corner string, columns []measure) {
	head := []string{corner}
	for _, m := range columns {
		head = append(head, m.title)
	}
	var rows [][]string
	for _, s := range res.subjects {
		row := []string{s.String()}
		for _, m := range columns {
			row = append(row, res.text(m, s))
		}
		rows = append(rows, row)
	}
	table(out, 1, head, rows)
}

func byClient(out *strings.Builder, res *results, measures []measure) {
	var rows [][]string
	for _, m := range measures {
		row := []string{m.title}
		for _, client := range res.clients() {
			row = append(row, res.text(m, subject{locker, client}))
		}
		rows = append(rows, row)
	}
	table(out, 1, append([]string{""}, res.clients()...), rows)
}

func ratios(out *strings.Builder, res *results) {
	var rows [][]string
	for _, c := range comparisons {
		row := []string{c.title, c.against.title}
		if c.library == lockerLocal {
			row[0] += ", with local hand-off"
		}
		for _, client := range res.clients() {
			row = append(row, ratio(res, c, client))
		}
		rows = append(rows, row)
	}
	table(out, 2, append([]string{"Work", "Against"}, res.clients()...), rows)
}

func ratio(res *results, c comparison, client string) string {
	var theirs []float64
	for _, s := range res.subjects {
		if value, ok := res.figure(c.measure, s); ok && c.against.include(s, client) {
			theirs = append(theirs, value)
		}
	}
	ours, ok := res.figure(c.measure, subject{c.library, client})
	if !ok || len(theirs) == 0 {
		return ""
	}
	best := slices.Min(theirs)
	if c.higherIsBetter() {
		best = slices.Max(theirs)
	}
	return fmt.Sprintf("%.2f×", ours/best)
}

// table writes the rows that have a figure after their first columns of labels.
func table(out *strings.Builder, labels int, head []string, rows [][]string) {
	rows = slices.DeleteFunc(rows, func(row []string) bool { return strings.Join(row[labels:], "") == "" })
	if len(rows) == 0 {
		return
	}
	line := func(cells []string) { fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | ")) }
	line(head)
	fmt.Fprintf(out, "|%s%s\n", strings.Repeat("---|", labels), strings.Repeat("--:|", len(head)-labels))
	for _, row := range rows {
		line(row)
	}
	out.WriteString("\n")
}
