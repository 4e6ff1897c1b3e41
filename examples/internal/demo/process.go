package demo

import (
	"context"
	"io"
	"os"
	"os/exec"
)

// prefixVariable marks a process that Spawn started, and gives it the prefix.
const prefixVariable = "LOCKER_EXAMPLE_PREFIX"

// Spawn starts this program again, with the same server and prefix, to run the
// function that it gives to [Child]. The caller must wait for the process,
// which is killed when ctx ends.
func (e *Env) Spawn(ctx context.Context, args ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = append(os.Environ(), "REDIS_URL="+e.url, prefixVariable+"="+e.Prefix)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// The pipe closes if this process dies, and the child then exits too.
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return cmd, cmd.Start()
}

// Child calls run and exits, in a process that [Env.Spawn] started. In any
// other it does nothing.
func Child(run func(ctx context.Context, env *Env, args []string) error) {
	prefix := os.Getenv(prefixVariable)
	if prefix == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	exitOnError(within(os.Getenv("REDIS_URL"), prefix, func(ctx context.Context, env *Env) error {
		return run(ctx, env, os.Args[1:])
	}))
	os.Exit(0)
}
