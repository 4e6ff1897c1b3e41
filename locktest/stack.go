package locktest

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"github.com/locker/locker"
)

// stack is the calls that led to a lock, innermost first.
type stack []uintptr

func callers() stack {
	pcs := make(stack, 32)
	return pcs[:runtime.Callers(2, pcs)]
}

// site returns the file and line of the innermost call from outside this library. It is
// empty if there is none, as on a goroutine that the library started.
func (s stack) site() string {
	module := reflect.TypeFor[locker.Client]().PkgPath()
	frames := runtime.CallersFrames(s)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		ours := strings.HasPrefix(frame.Function, module+".") || strings.HasPrefix(frame.Function, module+"/")
		startsGoroutines := strings.HasPrefix(frame.Function, "runtime.") || strings.HasPrefix(frame.Function, "sync.")
		if !ours && !startsGoroutines || strings.HasSuffix(frame.File, "_test.go") {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
