package faults

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The manual names every fault, and has a row for each that loses something anywhere.
func TestTheManualMakesThePromisesThatAreTested(t *testing.T) {
	page, err := os.ReadFile("../../docs/guarantees.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "## Faults and topologies")
	prose, table, _ := strings.Cut(section, "<!-- promises -->\n")
	table, _, _ = strings.Cut(table, "\n\n")

	want := []string{"| Fault | Outcome | Where |", "|---|---|---|"}
	var harmless []string
	for _, f := range promises() {
		rows := exceptions(f)
		if len(rows) == 0 {
			harmless = append(harmless, f.name)
		}
		want = append(want, rows...)
	}
	assert.Equal(t, strings.Join(want, "\n"), table)
	assert.Contains(t, strings.Join(strings.Fields(prose), " "), "faults: "+strings.Join(harmless, ", ")+".")
}

// exceptions returns the manual's row for each outcome of f that is less than exclusion.
func exceptions(f fault) (rows []string) {
	for p, outcome := range [...]string{twoMasters: "two masters", fenceOnly: "fence", forgetful: "told"} {
		var where []string
		for column, topology := range topologies {
			if f.on[column] == promise(p) && outcome != "" {
				where = append(where, topology.name)
			}
		}
		if len(where) > 0 {
			rows = append(rows, "| "+f.name+" | "+outcome+" | "+strings.Join(where, "; ")+" |")
		}
	}
	return rows
}
