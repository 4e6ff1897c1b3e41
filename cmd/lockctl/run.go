package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/cmd/lockctl/internal/job"
)

type runCommand struct {
	Wait     *duration `group:"Waiting:" short:"w" aliases:"timeout" xor:"wait" placeholder:"DURATION" help:"Give up after this long. The default is to wait for as long as the lock is busy. Also --timeout."`
	NoWait   bool      `group:"Waiting:" short:"n" aliases:"nonblock,nonblocking,nb" xor:"wait" help:"Give up at once if the lock is busy. Also --nonblock."`
	BusyCode count     `group:"Waiting:" short:"E" name:"conflict-exit-code" default:"75" help:"The exit status for a lock that is busy."`
	Quiet    bool      `group:"Waiting:" short:"q" xor:"voice" help:"Print nothing about a lock that is busy, or a lock delay."`
	Verbose  bool      `group:"Waiting:" xor:"voice" help:"Say whom lockctl waits for, and how long it waited and held."`

	Exclusive bool      `group:"Holding:" short:"x" xor:"mode" help:"Hold the lock alone. This is the default. Also -e."`
	E         bool      `hidden:"" short:"e" xor:"mode"` // flock's other letter for -x
	Shared    bool      `group:"Holding:" short:"s" xor:"mode,once-shared" help:"Hold the lock together with others who give --shared."`
	Permits   *count    `group:"Holding:" xor:"mode,once-permits" placeholder:"N" help:"Let up to N hold the lock at once."`
	Once      *duration `group:"Holding:" xor:"once-shared,once-permits" placeholder:"DURATION" help:"Do nothing, and exit with 0, if a run with --once has succeeded within this time."`
	TTL       duration  `group:"Holding:" default:"10s" help:"How long the lock outlives a holder that dies. It is renewed while the command runs."`
	MinHold   duration  `group:"Holding:" placeholder:"DURATION" help:"Keep the lock taken for this long, even if the command ends sooner."`
	MaxHold   duration  `group:"Holding:" placeholder:"DURATION" help:"Stop the command after this long, and exit with 70."`
	Label     string    `group:"Holding:" placeholder:"TEXT" help:"Show TEXT to those who find the lock busy, or inspect it."`

	Script       *string   `group:"The command:" short:"c" name:"command" placeholder:"SCRIPT" help:"Run SCRIPT in $$SHELL, in place of a command after --."`
	Grace        *duration `group:"The command:" placeholder:"DURATION" help:"The time from TERM to KILL when lockctl stops the command; 8s by default. After a loss it is at most a third of the TTL, and by default 500ms."`
	WaitChildren bool      `group:"The command:" xor:"children" help:"Keep the lock until the command's descendants have exited too. This is the default on Linux, and an error elsewhere."`
	Close        bool      `group:"The command:" short:"o" xor:"children" help:"Release the lock when the command exits. What it left in the background carries on without the lock."`

	Key     string   `arg:"" help:"The lock's name."`
	Command []string `arg:"" optional:"" passthrough:"partial" help:"The command and its arguments. No shell reads them."`
}

func (*runCommand) Help() string {
	return `The command gets LOCK_KEY and LOCK_FENCE in its environment. If the lock is lost, it and its children are terminated, and then killed. A duration is like 90s, 5min, 1h30m or 7d, or plain seconds.

Examples:

	lockctl run --wait 90 lock:migrate -- ./migrate up
	lockctl run --no-wait --min-hold 5m lock:backup -- ./backup.sh
	lockctl run -nq -E 0 --once 12h lock:report -- ./report.sh
	lockctl run --permits 3 lock:encoders -- ffmpeg -i in.mov out.mp4
	lockctl run --shared lock:dataset -c 'sort data | uniq -c'`
}

func (r *runCommand) Run(server *serverFlags, line *kong.Context) error {
	args, err := r.check(line.Args)
	if err != nil {
		return err
	}
	wait := newWaiter(r.Wait, r.voice())
	locks, err := server.open()
	if err != nil {
		return err
	}
	plan := r.plan()
	watch := job.WatchLease(locks.Store, plan.TTL)
	locks.Client = locker.New(watch, locker.WithHook(wait.observe))
	defer locks.Close() // which waits for a place in the queue to be given up
	cmd, err := job.FindCommand(args)
	if err != nil {
		return err
	}

	wait.onlooker = locker.New(locks.Store)
	defer wait.onlooker.Close()

	signals := job.CatchSignals()
	wait.firstBusy = func() { r.warnOfAncestor(wait.ctx, wait.onlooker) }
	var outcome error // the job's, once it has run
	start := time.Now()
	err = wait.hold(signals, func(ctx context.Context, limit ...locker.LockOption) error {
		return r.hold(ctx, locks.Client, append(r.options(args[0]), limit...), func(lock *locker.Lock) error {
			if outcome = wait.granted(); outcome != nil {
				return outcome
			}
			granted := time.Now()
			r.notef("took %.100q after %v, with fence %d", r.Key, rounded(granted.Sub(start)), lock.Fence())
			var limits job.Limits
			if limits, outcome = plan.FollowLease(lock, watch, wait.waited); outcome != nil {
				return outcome
			}
			outcome = plan.Supervise(lock, limits, cmd, signals)
			r.notef("held %.100q for %v", r.Key, rounded(time.Since(granted)))
			return outcome
		})
	})
	return r.conclude(outcome, err)
}

// check validates the flags, and returns the command and its arguments. line is lockctl's
// whole command line.
func (r *runCommand) check(line []string) ([]string, error) {
	if err := refuseAddress(r.Key); err != nil {
		return nil, err
	}
	if r.NoWait {
		r.Wait = new(duration)
	}
	switch {
	case r.BusyCode < 0 || r.BusyCode > math.MaxUint8:
		return nil, usagef("--conflict-exit-code must be from 0 to 255")
	case r.MaxHold > 0 && r.MaxHold < r.MinHold:
		return nil, usagef("--max-hold is less than --min-hold")
	case r.WaitChildren && runtime.GOOS != "linux":
		return nil, usagef("--wait-children works only on Linux")
	case r.Script != nil && len(r.Command) == 0:
		return job.ShellCommand(*r.Script), nil
	case r.Script != nil:
		return nil, usagef("-c takes the whole script as one argument, and no other command")
	}
	command := r.Command
	if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	} else if slices.Contains(line[:len(line)-len(command)], "--") {
		command = nil // as in "run $KEY -- nice job" with $KEY unset, where the key would be "nice"
	}
	if len(command) == 0 {
		return nil, usagef("expected KEY -- COMMAND, or KEY -c SCRIPT; see lockctl run --help")
	}
	return command, nil
}

func (r *runCommand) plan() job.Plan {
	return job.Plan{
		Key: r.Key, TTL: time.Duration(r.TTL), MaxHold: time.Duration(r.MaxHold), Grace: (*time.Duration)(r.Grace),
		Close: r.Close, Once: r.Once != nil,
	}
}

func (r *runCommand) options(program string) []locker.LockOption {
	options := []locker.LockOption{
		locker.WithTTL(time.Duration(r.TTL)),
		locker.WithMinHold(time.Duration(r.MinHold)),
		locker.WithMetadata(describeSelf(program, r.Label)),
	}
	if r.Shared {
		options = append(options, locker.Shared())
	}
	if r.Permits != nil {
		options = append(options, locker.WithPermits(int(*r.Permits)))
	}
	return options
}

// hold calls work under the lock, unless --once finds it done. It returns the error of
// taking the lock or of giving it up. Work's own error only decides whether --once
// records a success.
func (r *runCommand) hold(ctx context.Context, locks *locker.Client, options []locker.LockOption, work func(*locker.Lock) error) error {
	if r.Once == nil {
		lock, err := locks.Lock(ctx, r.Key, options...)
		if err != nil {
			return err
		}
		_ = work(lock)
		return lock.Unlock()
	}

	var failed *locker.Lock
	ran, err := locks.Once(ctx, r.Key, time.Duration(*r.Once), func(ctx context.Context) error {
		lock := locker.FromContext(ctx)
		outcome := work(lock)
		if exit.Succeeded(outcome) {
			return nil
		}
		failed = lock
		return outcome
	}, options...)
	switch {
	case failed != nil:
		return failed.Unlock() // Once has unlocked already, and a second Unlock returns the same result
	case !ran && err == nil:
		r.notef("%.100q is already done", r.Key)
	}
	return err
}

// conclude turns the job's outcome, which is nil if it never had the lock, and
// the lock's error into lockctl's own.
func (r *runCommand) conclude(outcome, err error) error {
	switch {
	case outcome == nil && errors.Is(err, locker.ErrBusy):
		if r.Quiet {
			err = nil
		}
		return &exit.Error{Code: int(r.BusyCode), Cause: err}
	case outcome == nil, errors.Is(err, locker.ErrLost):
		return err
	case err != nil && r.Once != nil && exit.Succeeded(outcome):
		say("the success may not be recorded, so the command may run again: " + explain(err))
	case err != nil:
		say("the lock may stay taken until its lease ends: " + explain(err))
	}
	return outcome
}

func (r *runCommand) voice() voice {
	switch {
	case r.Quiet:
		return quiet
	case r.Verbose:
		return verbose
	}
	return normal
}

func (r *runCommand) notef(format string, args ...any) {
	if r.Verbose {
		say(fmt.Sprintf(format, args...))
	}
}
