//go:build !unix

package pgtest

import (
	"errors"
	"os"
	"os/exec"
)

func command(dir, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = dir
	return cmd
}

func giveAway(string) error { return nil }

func quit(pid int) error {
	p, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	return p.Kill()
}

func freezeChildren(int) error { return errors.ErrUnsupported }
func thawChildren(int) error   { return errors.ErrUnsupported }
func quitChildren(int) error   { return errors.ErrUnsupported }
