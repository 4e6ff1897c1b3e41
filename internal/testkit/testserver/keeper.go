package testserver

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
)

// A Keeper keeps a server running after the test that started it has ended.
// The zero value has no server yet.
type Keeper[Server any] struct {
	mu       sync.Mutex
	server   *Server
	cleanUps []func()
}

// Get returns the server. If there is none, it calls start with a stand-in for t,
// whose clean-up waits for [Keeper.Stop].
func (k *Keeper[Server]) Get(t testing.TB, start func(testing.TB) *Server) *Server {
	t.Helper()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.server == nil {
		owner := &outliving{TB: t, cleanUps: &k.cleanUps}
		defer func() { owner.TB = afterTests{} }() // also if start ends the test
		k.server = start(owner)
	}
	return k.server
}

// Stop stops the server, if it was started.
func (k *Keeper[Server]) Stop() {
	for _, cleanUp := range slices.Backward(k.cleanUps) {
		cleanUp()
	}
}

// outliving is a test that leaves its clean-up to a Keeper.
type outliving struct {
	testing.TB
	cleanUps *[]func()
}

func (o *outliving) Cleanup(f func()) { *o.cleanUps = append(*o.cleanUps, f) }

// afterTests stands in for the test during Stop, when no test is running. It has only the
// methods that clean-up functions call.
type afterTests struct{ testing.TB }

func (afterTests) Helper()      {}
func (afterTests) Name() string { return "testserver.Keeper" }
func (afterTests) Failed() bool { return false }
func (afterTests) FailNow()     { os.Exit(1) }

func (afterTests) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (a afterTests) Fatalf(format string, args ...any) {
	a.Errorf(format, args...)
	a.FailNow()
}
