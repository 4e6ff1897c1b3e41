package faults

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualMakesThePromisesThatAreTested(t *testing.T) {
	cells := map[promise]string{notApplicable: " |", twoMasters: " no |", fenceOnly: " fence |", forgetful: " yes |", exclusion: " yes |"}
	var want strings.Builder
	want.WriteString("| Fault |")
	for _, topology := range topologies {
		want.WriteString(" " + topology.name + " |")
	}
	want.WriteString("\n|" + strings.Repeat("---|", len(topologies)+1))
	for _, f := range promises() {
		want.WriteString("\n| " + f.name + " |")
		for _, p := range f.on {
			want.WriteString(cells[p])
		}
	}

	page, err := os.ReadFile("../../docs/guarantees.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(page), "<!-- promises -->\n")
	table, _, _ = strings.Cut(table, "\n\n")
	assert.Equal(t, want.String(), table)
}
