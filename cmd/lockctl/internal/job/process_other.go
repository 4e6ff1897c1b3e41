//go:build unix && !linux

package job

import (
	"os"
	"syscall"
)

// Only Linux can adopt orphans, or end a process with its parent.

func adoptOrphans() {}

func dieWithParent() *syscall.SysProcAttr { return nil }

func nameProcess(string) {}

func ownProgram() string {
	path, _ := os.Executable() // the start fails without it
	return path
}
