package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker"
)

// cleanUpTime is how long terminated processes may take while the lock is still
// held. It leaves room within the 10 s that Docker gives lockctl itself.
const cleanUpTime = 8 * time.Second

type runCommand struct {
	TTL     duration  `default:"10s" help:"How long the lock outlives a holder that dies. It is renewed while the command runs."`
	Wait    *duration `short:"w" xor:"wait" placeholder:"DURATION" help:"Give up after this long. The default is to wait for as long as the lock is busy."`
	NoWait  bool      `short:"n" xor:"wait" help:"Give up at once if the lock is busy."`
	MinHold duration  `placeholder:"DURATION" help:"Keep the lock taken for this long, even if the command ends sooner."`
	Shared  bool      `short:"s" xor:"mode" help:"Hold the lock together with others who give --shared."`
	Permits *count    `xor:"mode" placeholder:"N" help:"Let up to N hold the lock at once."`

	Key     string   `arg:"" help:"The lock's name."`
	Command []string `arg:"" passthrough:"partial" help:"After --, the command and its arguments. No shell reads them."`
}

func (*runCommand) Help() string {
	return `The command gets LOCK_KEY and LOCK_FENCE in its environment. If the lock is lost, it and its children are terminated, and then killed. A duration is like 90s or 1h30m, or plain seconds.

Examples:

	lockctl run --wait 90 migrate -- ./migrate up
	lockctl run --no-wait --min-hold 5m backup -- ./backup.sh
	lockctl run --permits 3 encoders -- ffmpeg -i in.mov out.mp4
	lockctl run --shared dataset -- sh -c 'sort data | uniq -c'`
}

func (r *runCommand) Run(server *serverFlags) error {
	if err := refuseAddress(r.Key); err != nil {
		return err
	}
	// Without this, an empty $KEY would make the command's first word the key.
	if len(r.Command) < 2 || r.Command[0] != "--" {
		return usagef("expected KEY -- COMMAND; see lockctl run --help")
	}
	if r.NoWait {
		r.Wait = new(duration)
	}
	wait := newWaiter(r.Wait)
	locks, err := server.connect(locker.WithHook(wait.observe))
	if err != nil {
		return err
	}
	defer locks.Close() // which waits for a place in the queue to be given up
	cmd, err := findCommand(r.Command[1:])
	if err != nil {
		return err
	}

	signals := make(chan os.Signal, 16)
	for _, sig := range relayedSignals {
		if !signal.Ignored(sig) { // as under nohup; the command inherits that
			signal.Notify(signals, sig)
		}
	}

	lock, err := wait.lock(locks.Client, r.Key, r.options(), signals)
	if err != nil {
		return err
	}

	if wait.waited {
		// A lock that came by hand-off starts with a short lease, whose margin
		// would not cover the grace.
		err = lock.Extend(lock.Context(), time.Duration(r.TTL))
	}
	if err == nil {
		err = r.supervise(lock, cmd, signals)
	}
	switch unlockErr := lock.Unlock(); {
	case errors.Is(unlockErr, locker.ErrLost):
		return unlockErr
	case unlockErr != nil:
		say("the lock may stay taken until its lease ends: " + explain(unlockErr))
	}
	return err
}

func (r *runCommand) options() []locker.LockOption {
	host, _ := os.Hostname() // the pid is still of use without it
	options := []locker.LockOption{
		locker.WithTTL(time.Duration(r.TTL)),
		locker.WithMinHold(time.Duration(r.MinHold)),
		locker.WithMetadata(fmt.Sprintf("host=%s pid=%d", host, os.Getpid())),
	}
	if r.Shared {
		options = append(options, locker.Shared())
	}
	if r.Permits != nil {
		options = append(options, locker.WithPermits(int(*r.Permits)))
	}
	return options
}

// supervise runs cmd until it ends or the lock does. The error has its status.
func (r *runCommand) supervise(lock *locker.Lock, cmd *exec.Cmd, signals <-chan os.Signal) error {
	held := lock.Context()
	select {
	case sig := <-signals:
		return interrupted(sig)
	case <-held.Done():
		return context.Cause(held)
	default:
	}

	cmd.Env = append(os.Environ(), "LOCK_KEY="+r.Key, "LOCK_FENCE="+strconv.FormatInt(lock.Fence(), 10))
	job, err := startJob(cmd)
	if errors.Is(err, fs.ErrNotExist) { // the file itself was found
		return cannotRun(cmd.Args[0], err, `; check its interpreter, and that the #! line has no carriage return`)
	} else if err != nil {
		return cannotRun(cmd.Args[0], err, "")
	}
	for {
		select {
		case sig := <-signals:
			job.relay(sig)
		case <-held.Done():
			job.stop(held, r.grace())
			return context.Cause(held)
		case end := <-job.ended:
			if end.signal != nil {
				// It had no chance to stop its children, who would otherwise
				// carry on its work without the lock.
				cleanUp, cancel := context.WithTimeout(held, cleanUpTime)
				job.stop(cleanUp, r.grace())
				cancel()
			}
			return end
		}
	}
}

// grace is the time from terminating a job to killing it. A lock's context ends
// at least a tenth of the TTL, or a second, before its lease can lapse. The job
// gets half of that, so that it is dead before anyone else has the lock.
func (r *runCommand) grace() time.Duration {
	return min(time.Duration(r.TTL)/10, time.Second) / 2
}

// findCommand fails for a command that is missing or not executable, so that a
// typing mistake neither waits for the lock nor starts a minimum hold.
func findCommand(args []string) (*exec.Cmd, error) {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // PATH is the user's to choose
		hint := ""
		if strings.ContainsAny(args[0], " =|;") {
			hint = "; no shell reads the command, so for a shell's syntax use sh -c"
		}
		return nil, cannotRun(args[0], err, hint)
	}
	return &exec.Cmd{Path: path, Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, nil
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
