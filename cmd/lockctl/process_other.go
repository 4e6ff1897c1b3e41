//go:build unix && !linux && !darwin

package main

import "os/exec"

func tieToParent(*exec.Cmd) {}

// parents knows of no processes here, so a job is its command alone.
func parents() map[int]int { return nil }
