package main

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/job"
	"github.com/locker/locker/internal/process"
)

// describeSelf returns the metadata of lockctl's holds. It names the program and
// not its arguments, which may be secret.
func describeSelf(program, label string) string {
	name := strconv.Itoa(os.Getuid()) // a container's user may have no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	text := process.Describe(os.Getpid()) + process.Field("user", name) + process.Field("program", filepath.Base(program))
	if label != "" {
		text += process.Field("label", label)
	}
	return text
}

// nameHolder returns busy with the metadata that inspect shows for its holder. The
// library's error has none if the holder gave none.
func nameHolder(ctx context.Context, locks *locker.Client, busy *locker.BusyError) *locker.BusyError {
	if busy.Holder.Metadata != "" || busy.Holder.Fence == 0 {
		return busy
	}
	named := *busy
	info, _ := locks.Inspect(ctx, busy.Key) // the wait reports what is wrong with the server
	if i := slices.IndexFunc(info.Holders, func(h locker.Holder) bool { return h.Fence == busy.Holder.Fence }); i >= 0 {
		named.Holder.Metadata = info.Holders[i].Metadata
	}
	return &named
}

// warnOfAncestor speaks if the busy lock is held by a lockctl that this one runs
// under. The wait goes on, since that one may have --close, and its command may
// exit. It goes by processes, because sudo and the like clear the environment.
func (r *runCommand) warnOfAncestor(ctx context.Context, locks *locker.Client) {
	if r.Quiet {
		return
	}
	info, err := locks.Inspect(ctx, r.Key)
	if err != nil {
		return // the wait reports what is wrong with the server
	}
	var ancestors []string
	for _, pid := range job.Ancestors() {
		ancestors = append(ancestors, process.Describe(pid)+" user=") // only lockctl names its user
	}
	others := slices.DeleteFunc(slices.Clone(info.Holders), func(h locker.Holder) bool {
		return !h.Released && slices.ContainsFunc(ancestors, func(a string) bool { return strings.HasPrefix(h.Metadata, a) })
	})
	// Any other holder of a permit can make room.
	if len(others) < len(info.Holders) && (len(others) == 0 || r.Permits == nil || info.Kind != locker.KindPermits) {
		say(fmt.Sprintf("%.100q is held by a lockctl that this one runs under, and the lock is not reentrant: "+
			"this run can start only if that one was given -o, and once its command has exited", r.Key))
	}
}
