//go:build unix

package testproc

import (
	"os"
	"syscall"
)

func freeze(p *os.Process) error {
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return awaitStop(p)
}

func thaw(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
