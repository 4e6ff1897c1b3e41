// Command apicheck decides whether a module's incompatible changes since the last
// release are allowed. A change is allowed if the release's manual never showed
// the name in code, or if CHANGELOG.md has gained a line that names it.
//
//	apidiff -m -incompatible OLD MODULE | apicheck MODULE RELEASE_DIR TODAY_DIR
package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: apicheck MODULE RELEASE_DIR TODAY_DIR < changes")
		os.Exit(2)
	}
	if err := check(os.Stdout, os.Stdin, os.Args[1], os.DirFS(os.Args[2]), os.DirFS(os.Args[3])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// check lists the allowed changes on out, and returns an error for the others.
func check(out io.Writer, apidiff io.Reader, module string, release, today fs.FS) error {
	report, reportErr := io.ReadAll(apidiff)
	shown, manualErr := wordsInManualCode(release)
	news, changelogErr := newChangelogLines(release, today)
	if err := errors.Join(reportErr, manualErr, changelogErr); err != nil {
		return err
	}
	var errs []error
	for line := range strings.Lines(string(report)) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "- ")
		switch c, err := parse(module, line); {
		case err != nil:
			errs = append(errs, err)
		case !slices.Contains(shown, c.word):
			fmt.Fprintf(out, "%s (the release's manual never showed %s)\n", line, c.word)
		case slices.ContainsFunc(c.names, func(name string) bool { return strings.Contains(news, "`"+name+"`") }):
			fmt.Fprintf(out, "%s (CHANGELOG.md explains it)\n", line)
		default:
			errs = append(errs, fmt.Errorf("%s\n  The release's manual shows %s. Undo the change, or tell users what to do\n"+
				"  in a new line of CHANGELOG.md that has `%s`, with the backquotes", line, c.word, c.names[0]))
		}
	}
	return errors.Join(errs...)
}

var (
	markdownCode = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
	word         = regexp.MustCompile(`\w+`)
)

// wordsInManualCode returns the words in the code blocks and spans of a tree's manual.
func wordsInManualCode(tree fs.FS) (words []string, err error) {
	pages, err := fs.Glob(tree, "docs/*.md")
	if err != nil {
		return nil, err
	}
	for _, page := range append(pages, "README.md") {
		text, err := fs.ReadFile(tree, page)
		if err != nil {
			return nil, fmt.Errorf("cannot read the release's manual: %w", err)
		}
		for _, code := range markdownCode.FindAllString(string(text), -1) {
			words = append(words, word.FindAllString(code, -1)...)
		}
	}
	return words, nil
}

// newChangelogLines leaves out the lines that the release had, which explain
// earlier changes. Either tree may lack the file.
func newChangelogLines(release, today fs.FS) (string, error) {
	var lines [2][]string
	for i, tree := range []fs.FS{release, today} {
		text, err := fs.ReadFile(tree, "CHANGELOG.md")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		lines[i] = strings.Split(string(text), "\n")
	}
	added := slices.DeleteFunc(lines[1], func(line string) bool { return slices.Contains(lines[0], line) })
	return strings.Join(added, "\n"), nil
}
