// Package process describes a process to the people who inspect its locks.
//
// A call that gives no metadata is anonymous. The store gets a description of its process
// instead, so that an operator can still tell who holds a key and who waits for it. The
// reserved prefix tells that description from a caller's own metadata.
package process

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/locker/locker/backend"
)

// Describe returns "host=NAME pid=N" for a process of this machine.
func Describe(pid int) string {
	host, _ := os.Hostname() // the pid is still of use without it
	return strings.TrimPrefix(Field("host", host), " ") + Field("pid", strconv.Itoa(pid))
}

// Anonymous returns the metadata that is stored for this process's anonymous calls, which
// all share one string. It leaves out the program's arguments, which may be secret.
var Anonymous = sync.OnceValue(func() string {
	program, _ := os.Executable() // the pid is still of use without it
	return backend.ReservedPrefix + Describe(os.Getpid()) + Field("program", filepath.Base(program))
})

// IsAnonymous reports whether stored metadata is that of an anonymous call, in any process.
func IsAnonymous(stored string) bool {
	return strings.HasPrefix(stored, backend.ReservedPrefix+"host=")
}

// Shown returns stored metadata as those who inspect a key see it.
func Shown(stored string) string {
	if IsAnonymous(stored) {
		return stored[len(backend.ReservedPrefix):]
	}
	return stored
}

// Field returns " name=value", with the value quoted if it could be misread.
func Field(name, value string) string {
	if quoted := strconv.Quote(value); quoted != `"`+value+`"` || strings.ContainsAny(value, " =") {
		value = quoted
	}
	return " " + name + "=" + value
}
