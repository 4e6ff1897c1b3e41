package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

// pages maps the path of each page to its text.
func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	all := make(map[string]string)
	for _, path := range append(paths, root+"/README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		all[filepath.Clean(path)] = string(text)
	}
	return all
}

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	localLink := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	all := pages(t)
	for page, text := range all {
		for _, link := range localLink.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchors(all[target]), link[2], "%s links to %s", page, target)
			}
		}
	}
}

var (
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// anchors names the headings of a page as GitHub does.
func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestCitedTestsExist(t *testing.T) {
	var sources strings.Builder
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		sources.Write(source)
		return err
	}))

	// A name that ends in * stands for all that start so.
	citation := regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w*)([*/`])")
	for page, text := range pages(t) {
		for _, cited := range citation.FindAllStringSubmatch(text, -1) {
			declaration := "\nfunc " + cited[1]
			if cited[2] != "*" {
				declaration += "("
			}
			found := strings.Contains(sources.String(), declaration)
			assert.True(t, found, "%s cites %s", page, cited[1])
		}
	}
}
