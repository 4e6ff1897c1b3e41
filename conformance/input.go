package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/features"
)

const (
	maxKeyBytes      = 16 << 10
	maxTokenBytes    = 64
	maxMetadataBytes = 4 << 10
	maxTTL           = 366 * 24 * time.Hour
)

// spellings are strings that a store might wrongly treat as equal, cut short, interpret, or
// route by.
var spellings = []string{
	"", "a", "A", "a ", "a\x00", "a\x00b", "a\r\n", "\xff", "\xfe", "\u00e9", "e\u0301", "'\"\\;", "%s*?_", "/../a", "a:b",
	"a{b}c", "{b}", "{}", "{}{b}", "a}", "{a", "}{",
}

var inputRules = []rule{
	{"Features", "The answer of Features must not change, and Break needs Inspect.", func(t *trial) {
		t.actor("holder").takes().releases()
		before, after := declared(t.Features), declared(features.Usable(t.backend))
		t.require(before == after, "the features went from %v to %v", before, after)
		t.require(t.Break == nil || t.Inspect != nil, "Break is declared without Inspect")
	}},
	{"Keys", "A key is any bytes, up to 16 KiB, and each key is a lock of its own.", func(t *trial) {
		longest := t.key + strings.Repeat("k", maxKeyBytes-len(t.key)-1)
		keys := []string{longest + "1", longest + "2", "{" + t.key + "}", "{}" + t.key, "\x00" + t.key}
		for _, s := range spellings {
			keys = append(keys, t.key+s)
		}
		var holders []*actor
		for _, key := range keys {
			holders = append(holders, t.actor("holder", onKey(key)).takes())
		}
		// A backend may derive the names of tombstones and records from a key, so make those
		// too.
		last := backend.ReleaseRequest{Tombstone: true}
		if t.Once {
			last.Remember = t.short
		}
		for _, holder := range holders {
			t.actor("rival", onKey(holder.req.Key)).isRefused()
			holder.holds()
			holder.release(last, nil)
		}
	}},
	{"Tokens", "A token is up to 64 ASCII letters and digits, all of which identify the holder.", func(t *trial) {
		stem := rand.Text()
		stem += strings.Repeat("0", maxTokenBytes-len(stem)-1)
		holder := t.actor("holder")
		holder.req.Token = stem + "a"
		holder.takes()
		for _, token := range []string{stem, stem + "A", stem + "b"} {
			rival := t.actor("rival with a similar token")
			rival.req.Token = token
			rival.isLost()
			rival.isRefused()
		}
		holder.releases()
	}},
	{"TokenIsSecret", "A token is a secret; keep it out of errors.", func(t *trial) {
		holder, stranger := t.actor("holder").takes(), t.actor("stranger")
		err := errors.Join(
			t.backend.Extend(t.ctx, backend.ExtendRequest{Key: t.key, Token: stranger.req.Token, TTL: long}),
			stranger.sendRelease(backend.ReleaseRequest{}),
		)
		t.keepsSecret(err, holder, stranger)
		t.keepsSecret(stranger.isRefused(), holder)
	}},
	{"LongestTTL", "A lease lasts at least its TTL, which may be as long as a year.", func(t *trial) {
		holder := t.actor("holder", lasting(maxTTL))
		defer t.cleanUp(holder)
		holder.takes().extend(maxTTL, nil)
		t.actor("rival").isRefused()
		holder.releases()
	}},
	{"EndedContext", "Methods return promptly when their context ends, and an error then says no more than is known.", func(t *trial) {
		ended, cancel := context.WithCancel(t.ctx)
		cancel()
		holder, other := t.actor("holder").takes(), t.actor("caller", onKey(newKey()))
		call := func(method string, send func() error) error {
			done := make(chan error, 1)
			t.background.Go(func() { done <- send() })
			err := receive(t, method+" to return", done)
			t.require(err == nil || transient(err), "%s returned the final error %q", method, err)
			return err
		}
		var res backend.AcquireResult
		err := call("Acquire", func() (err error) {
			res, err = t.backend.Acquire(ended, other.req)
			return err
		})
		t.require(err != nil || res.Outcome == backend.Granted, "Acquire of a free key returned %s and no error", outcomes[res.Outcome])
		if errors.Is(err, backend.ErrNotApplied) {
			t.actor("successor of a request that was not applied", onKey(other.req.Key)).takes()
		}
		_ = call("Extend", func() error {
			return t.backend.Extend(ended, backend.ExtendRequest{Key: t.key, Token: holder.req.Token, TTL: long})
		})
		err = call("Release", func() error {
			return t.backend.Release(ended, backend.ReleaseRequest{Key: t.key, Token: holder.req.Token})
		})
		if err == nil {
			holder.isLost()
		} else if errors.Is(err, backend.ErrNotApplied) {
			holder.holds()
		}
	}},
	{"ConcurrentKeys", "Methods are called concurrently, and each call gets its own answer.", func(t *trial) {
		t.together(contenders, func(int) {
			key := onKey(newKey())
			for range rounds / 2 {
				holder := t.actor("holder", key).takes()
				t.actor("stranger", key).isLost()
				holder.holds()
				holder.releases()
			}
		})
	}},
	{"SharedStore", "Leases are in the store, so every backend on that store sees them.", func(t *trial) {
		t.needs(t.sharedStore, "WithSharedStore")
		holder, rival := t.actor("holder").takes(), t.actor("rival on another backend")
		rival.isRefused()
		holder.releases()
		rival.takes().follows(holder.fence)
		t.actor("rival on the first backend").isRefused()
	}},
}

// declared names the features that are set.
func declared(f backend.Features) (names string) {
	for field, value := range reflect.ValueOf(f).Fields() {
		if !value.IsZero() {
			names += " " + field.Name
		}
	}
	return "[" + names + " ]"
}

// keepsSecret fails the rule if what the backend returned shows a token.
func (t *trial) keepsSecret(returned any, actors ...*actor) {
	text := fmt.Sprintf("%+v", returned)
	for _, a := range actors {
		t.require(!strings.Contains(text, a.req.Token), "the token of %s shows in %s", a.name, text)
	}
}

// cleanUp releases a lease that would not lapse soon, even after a failure.
func (t *trial) cleanUp(a *actor) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), patience)
	defer cancel()
	_ = a.via.Release(ctx, backend.ReleaseRequest{Key: a.req.Key, Token: a.req.Token})
}
