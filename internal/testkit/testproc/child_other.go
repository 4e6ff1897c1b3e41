//go:build !linux

package testproc

import (
	"os"
	"os/exec"
)

func dieWithParent(*exec.Cmd) {}

func awaitStop(*os.Process) error { return nil }
