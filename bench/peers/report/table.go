package main

import (
	"fmt"
	"strings"
)

// tables has a table for each added latency.
func tables(res *results) string {
	var out strings.Builder
	for _, added := range res.latencies {
		fmt.Fprintf(&out, "| %s added |", added)
		for _, m := range columns {
			fmt.Fprintf(&out, " %s |", m.title)
		}
		fmt.Fprintf(&out, "\n|---|%s\n", strings.Repeat("--:|", len(columns)))
		for _, subject := range res.subjects {
			fmt.Fprintf(&out, "| %s |", subject)
			for _, m := range columns {
				_, text := res.median(m, added, subject)
				fmt.Fprintf(&out, " %s |", text)
			}
			out.WriteString("\n")
		}
		out.WriteString("\n")
	}
	return out.String()
}
