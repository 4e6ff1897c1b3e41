// Package job runs lockctl's command under a lock. It passes signals on, and stops
// the command and its descendants before the lease can lapse.
package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// defaultGrace is how long terminated processes may take while the lock is still
// held. It leaves room within the 10 s that Docker gives lockctl itself.
const defaultGrace = 8 * time.Second

// witnessTime is the longest time between lockctl and the keeper receiving a signal that
// was sent to their process group.
const witnessTime = 100 * time.Millisecond

// CatchSignals returns the signals that are the command's to act on.
func CatchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range relayedSignals {
		if !signal.Ignored(sig) { // as under nohup; the command inherits that
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// Plan says how a job runs. The fields are the arguments of "lockctl run".
type Plan struct {
	Key     string
	TTL     time.Duration
	MaxHold time.Duration  // 0 for no limit
	Grace   *time.Duration // from TERM to KILL; nil for the default
	Close   bool           // the job ends with the command, whatever descendants it leaves
	Once    bool           // --once is given, so a command that was told to stop must not count as a success
}

// Supervise runs cmd until it ends or the lock does. The error has its status.
func (p Plan) Supervise(lock *locker.Lock, limits Limits, cmd *exec.Cmd, signals <-chan os.Signal) error {
	work, grace := limits.stop, defaultGrace
	if p.Grace != nil {
		grace = *p.Grace
	}
	if limit := p.MaxHold; limit > 0 {
		// WithMaxHold would stop renewal, and leave the job no time to clean up.
		var cancel context.CancelFunc
		work, cancel = context.WithTimeoutCause(work, limit, &exit.Error{
			Code: exit.Lost, Cause: fmt.Errorf("the command was stopped: %.100q reached its --max-hold of %v", p.Key, limit),
		})
		defer cancel()
	}
	select {
	case sig := <-signals:
		return exit.Interrupted(sig)
	case <-limits.stop.Done():
		return context.Cause(limits.stop)
	default:
	}

	cmd.Env = append(os.Environ(), "LOCK_KEY="+p.Key, "LOCK_FENCE="+strconv.FormatInt(lock.Fence(), 10))
	job, err := startJob(cmd, limits.deadlines)
	if errors.Is(err, fs.ErrNotExist) { // the file itself was found
		return cannotRun(cmd.Args[0], err, `; check its interpreter, and that the #! line has no carriage return`)
	} else if err != nil {
		return cannotRun(cmd.Args[0], err, "")
	}
	defer job.close()

	end, cutShort := job.wait(work, signals, !p.Close)
	if cutShort {
		// Its children would otherwise carry on its work without the lock.
		cleanUp, cancel := context.WithTimeout(limits.kill, grace)
		defer cancel()
		job.stop(cleanUp)
	}
	switch {
	case end == nil:
		return context.Cause(work)
	case p.Once && end.Code == 0 && (cutShort || toldToStop(signals)):
		return &exit.Error{Unfinished: true, Cause: fmt.Errorf("the command was told to stop, so %.100q is not remembered as done", p.Key)}
	}
	return end
}

// toldToStop reports whether a signal to stop comes within witnessTime. A command
// can act on a signal to the whole group, and exit, before lockctl hears of it.
func toldToStop(signals <-chan os.Signal) bool {
	for timeout := time.After(witnessTime); ; {
		select {
		case sig := <-signals:
			if slices.Contains(stopSignals, sig) {
				return true
			}
		case <-timeout:
			return false
		}
	}
}

// Limits say when the loss of the lock must end a job.
type Limits struct {
	stop context.Context // ends when the job must be terminated, with the loss as its cause
	kill context.Context // ends when it must be killed, before the lease can lapse
	// deadlines give the last moment for that, so that the keeper can act if
	// lockctl does not.
	deadlines deadlines
}

// deadlines calls set with a deadline at once, and again whenever that moves.
type deadlines func(set func(time.Time))

// FollowLease returns the limits that lock sets. waited says that the lock was busy
// at first.
//
// A lock's context ends a margin before its lease can lapse. The job must be dead
// halfway through that margin. With a longer grace than the first half allows, it
// is terminated before the context ends.
func (p Plan) FollowLease(lock *locker.Lock, watch *LeaseWatch, waited bool) (Limits, error) {
	ttl := p.TTL
	reserve := (ttl - lease.ValidFor(ttl)) / 2
	notice := min(ttl/10, time.Second) / 2
	if p.Grace != nil {
		notice = max(notice, min(*p.Grace, ttl/3))
	}
	// A lock that came by hand-off may start with a short lease, and a slow
	// connection may have left too little of it for a long grace.
	if waited || notice > reserve {
		if err := lock.Extend(lock.Context(), ttl); err != nil {
			return Limits{}, err
		}
	}

	l := Limits{stop: lock.Context(), deadlines: func(set func(time.Time)) {
		watch.follow(func(end time.Time) { set(end.Add(-reserve)) })
	}}
	if notice > reserve {
		var terminate context.CancelCauseFunc
		l.stop, terminate = context.WithCancelCause(l.stop)
		warning := time.AfterFunc(ttl, func() {
			terminate(fmt.Errorf("%w: %.100q could not be renewed in time for the --grace", locker.ErrLost, p.Key))
		})
		l.deadlines(func(last time.Time) { warning.Reset(time.Until(last) - notice) })
		// The grace shortens the outage that a job survives. A fresher lease makes up for some of that.
		go func() {
			for rpc.Sleep(l.stop, ttl/10) {
				_ = lock.Extend(l.stop, ttl) // a failure leaves the deadline where it was
			}
		}()
	}
	l.kill = after(l.stop, notice)
	return l, nil
}

// after returns a context that ends d after ctx does.
func after(ctx context.Context, d time.Duration) context.Context {
	later, cancel := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return later
}

// FindCommand fails for a command that is missing or not executable, so that a
// typing mistake neither waits for the lock nor starts a minimum hold.
func FindCommand(args []string) (*exec.Cmd, error) {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // PATH is the user's to choose
		hint := ""
		if strings.ContainsAny(args[0], " =|;") {
			hint = "; no shell reads the command, so for a shell's syntax use sh -c, or -c in place of --"
		}
		return nil, cannotRun(args[0], err, hint)
	}
	return &exec.Cmd{Path: path, Args: args}, nil
}

func cannotRun(name string, err error, hint string) error {
	code := exit.CannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exit.NotFound
	}
	for errors.Unwrap(err) != nil { // each layer repeats the name
		err = errors.Unwrap(err)
	}
	return &exit.Error{Code: code, Cause: fmt.Errorf("cannot run %q: %w%s", name, err, hint)}
}

// Ancestors returns this process's parent, that one's parent, and so on, as far as
// they can be seen.
func Ancestors() (pids []int) {
	parentOf := parents()
	for pid := os.Getppid(); pid > 0 && len(pids) <= len(parentOf); pid = parentOf[pid] {
		pids = append(pids, pid)
	}
	return pids
}
