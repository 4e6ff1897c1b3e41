package faultproxy

import (
	"slices"
	"strings"
)

// A Command is one request: its name, then its arguments, each as exact bytes.
type Command []string

// Name returns the command's name in upper case.
func (c Command) Name() string {
	if len(c) == 0 {
		return ""
	}
	return strings.ToUpper(c[0])
}

// A Match selects requests. It may be called from several goroutines at once.
type Match func(Command) bool

// Named matches commands with one of the names, in any letter case.
func Named(names ...string) Match {
	return func(c Command) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, c.Name()) })
	}
}

// statement is the name under which requests to an SQL server are matched and counted.
const statement = "STATEMENT"

// Statement matches the requests to an SQL server that follow a connection's login.
// On MySQL it leaves out those that get no reply, such as closing a prepared statement.
func Statement() Match { return Named(statement) }

// Script matches EVAL and EVALSHA. Given texts, it matches only calls in which
// each is part of some key or argument; the script's source and digest are not
// searched.
func Script(texts ...string) Match {
	isScript := Named("EVAL", "EVALSHA")
	return func(c Command) bool {
		if !isScript(c) || len(c) < 3 {
			return false
		}
		for _, text := range texts {
			if !slices.ContainsFunc(c[3:], func(arg string) bool { return strings.Contains(arg, text) }) {
				return false
			}
		}
		return true
	}
}
