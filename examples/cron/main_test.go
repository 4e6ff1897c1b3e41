package main

import (
	"testing"

	"github.com/locker/locker/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestJobRunsOnceATick(t *testing.T) {
	demotest.Check(t, `The job ran once for each of 5 ticks`)
}
