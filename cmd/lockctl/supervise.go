package main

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
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// defaultGrace is how long terminated processes may take while the lock is still
// held. It leaves room within the 10 s that Docker gives lockctl itself.
const defaultGrace = 8 * time.Second

// witnessTime is how far apart two processes may hear of one signal.
const witnessTime = 100 * time.Millisecond

// catchSignals returns the signals that are the command's to act on.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range relayedSignals {
		if !signal.Ignored(sig) { // as under nohup; the command inherits that
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// supervise runs cmd until it ends or the lock does. The error has its status.
func (r *runCommand) supervise(lock *locker.Lock, limits limits, cmd *exec.Cmd, signals <-chan os.Signal) error {
	work, grace := limits.stop, defaultGrace
	if r.Grace != nil {
		grace = time.Duration(*r.Grace)
	}
	if limit := time.Duration(r.MaxHold); limit > 0 {
		// WithMaxHold would stop renewal, and leave the job no time to clean up.
		var cancel context.CancelFunc
		work, cancel = context.WithTimeoutCause(work, limit, &exitError{
			code: exitLost, cause: fmt.Errorf("the command was stopped: %.100q reached its --max-hold of %v", r.Key, limit),
		})
		defer cancel()
	}
	select {
	case sig := <-signals:
		return interrupted(sig)
	case <-limits.stop.Done():
		return context.Cause(limits.stop)
	default:
	}

	cmd.Env = append(os.Environ(), "LOCK_KEY="+r.Key, "LOCK_FENCE="+strconv.FormatInt(lock.Fence(), 10))
	job, err := startJob(cmd, limits.deadlines)
	if errors.Is(err, fs.ErrNotExist) { // the file itself was found
		return cannotRun(cmd.Args[0], err, `; check its interpreter, and that the #! line has no carriage return`)
	} else if err != nil {
		return cannotRun(cmd.Args[0], err, "")
	}
	defer job.close()

	end, cutShort := job.wait(work, signals, !r.Close)
	if cutShort {
		// Its children would otherwise carry on its work without the lock.
		cleanUp, cancel := context.WithTimeout(limits.kill, grace)
		defer cancel()
		job.stop(cleanUp)
	}
	switch {
	case end == nil:
		return context.Cause(work)
	case r.Once != nil && end.code == 0 && (cutShort || toldToStop(signals)):
		return &exitError{unfinished: true, cause: fmt.Errorf("the command was told to stop, so %.100q is not remembered as done", r.Key)}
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

// limits say when the loss of the lock must end a job.
type limits struct {
	stop context.Context // ends when the job must be terminated, with the loss as its cause
	kill context.Context // ends when it must be killed, before the lease can lapse
	// deadlines give the last moment for that, so that the keeper can act if
	// lockctl does not.
	deadlines deadlines
}

// deadlines calls set with a deadline at once, and again whenever that moves.
type deadlines func(set func(time.Time))

// followLease returns the limits that lock sets.
//
// A lock's context ends a margin before its lease can lapse. The job must be dead
// halfway through that margin. With a longer grace than the first half allows, it
// is terminated before the context ends.
func (r *runCommand) followLease(lock *locker.Lock, watch *leaseWatch, waited bool) (limits, error) {
	ttl := time.Duration(r.TTL)
	reserve := (ttl - lease.ValidFor(ttl)) / 2
	notice := min(ttl/10, time.Second) / 2
	if r.Grace != nil {
		notice = max(notice, min(time.Duration(*r.Grace), ttl/3))
	}
	// A lock that came by hand-off may start with a short lease, and a slow
	// connection may have left too little of it for a long grace.
	if waited || notice > reserve {
		if err := lock.Extend(lock.Context(), ttl); err != nil {
			return limits{}, err
		}
	}

	l := limits{stop: lock.Context(), deadlines: func(set func(time.Time)) {
		watch.follow(func(end time.Time) { set(end.Add(-reserve)) })
	}}
	if notice > reserve {
		var terminate context.CancelCauseFunc
		l.stop, terminate = context.WithCancelCause(l.stop)
		warning := time.AfterFunc(ttl, func() {
			terminate(fmt.Errorf("%w: %.100q could not be renewed in time for the --grace", locker.ErrLost, r.Key))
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

// findCommand fails for a command that is missing or not executable, so that a
// typing mistake neither waits for the lock nor starts a minimum hold.
func findCommand(args []string) (*exec.Cmd, error) {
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
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	for errors.Unwrap(err) != nil { // each layer repeats the name
		err = errors.Unwrap(err)
	}
	return &exitError{code: code, cause: fmt.Errorf("cannot run %q: %w%s", name, err, hint)}
}
