package frameworks

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManualShowsTheGlueThatIsTested(t *testing.T) {
	page, err := os.ReadFile("../../docs/frameworks.md")
	require.NoError(t, err)
	source, err := os.ReadFile("glue_test.go")
	require.NoError(t, err)

	// The glue is all that follows the first framework's heading.
	_, sections, _ := strings.Cut(string(page), "\n## certmagic\n")
	var shown []string
	for _, block := range regexp.MustCompile("(?ms)^```go\n(.*?)^```").FindAllStringSubmatch(sections, -1) {
		shown = append(shown, block[1])
	}
	_, tested, found := strings.Cut(string(source), "word for word.\n\n")
	require.True(t, found)
	assert.Equal(t, tested, strings.Join(shown, "\n"))
}
