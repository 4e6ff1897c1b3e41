//go:build unix

package pgtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// nobody is the user and the group that the servers run as, in place of root.
const nobody = 65534

// command returns a command that runs in dir as the servers' user.
func command(dir, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// giveAway makes the servers' user the owner of a file.
func giveAway(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func quit(pid int) error { return syscall.Kill(pid, syscall.SIGQUIT) }

func freezeChildren(pid int) error { return signalChildren(pid, syscall.SIGSTOP) }
func thawChildren(pid int) error   { return signalChildren(pid, syscall.SIGCONT) }
func quitChildren(pid int) error   { return signalChildren(pid, syscall.SIGQUIT) }

// signalChildren signals the children of a stopped process one by one. A signal to the
// process group would miss them, since each child of PostgreSQL leads its own.
func signalChildren(pid int, signal syscall.Signal) error {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(children)) {
		child, atoiErr := strconv.Atoi(field)
		if atoiErr != nil {
			return atoiErr
		}
		err = errors.Join(err, syscall.Kill(child, signal))
	}
	return err
}
