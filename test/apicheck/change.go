package main

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"
)

// A change is what one line of apidiff's report is about.
type change struct {
	// word is how code that the change breaks would refer to it.
	word string
	// names are the ways in which the changelog may name it. Each is qualified, so
	// that an ordinary word, or a namesake in another type, does not count.
	names []string
}

var (
	packageLine = regexp.MustCompile(`^package (\S+): removed$`)
	// As in "Fence: removed" and "./backend/postgres.(*Store).Guard: removed". A
	// method that a type had by embedding has ", method set of *Outer" before the colon.
	objectLine = regexp.MustCompile(
		`^(?:(\S*/[\w-]+)\.)?\(?\*?(\w+)(?:\[.*?\])?\)?(?:\.(\w+))?(?:, method set of \*?(\w+))?: (.+)$`)
)

func parse(module, line string) (change, error) {
	if match := packageLine.FindStringSubmatch(line); match != nil {
		return change{path.Base(match[1]), []string{match[1]}}, nil
	}
	match := objectLine.FindStringSubmatch(line)
	if match == nil {
		return change{}, fmt.Errorf("%s\n  apicheck cannot read this line. Add its form to test/apicheck/change.go", line)
	}
	pkg, object, member := path.Base(cmp.Or(match[1], module)), cmp.Or(match[4], match[2]), match[3]
	// A new method of an interface breaks the code that implements the interface.
	if member == "" || strings.HasPrefix(match[5], "added") {
		return change{object, []string{pkg + "." + object}}, nil
	}
	return change{member, []string{object + "." + member, pkg + "." + object + "." + member}}, nil
}
