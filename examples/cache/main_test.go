package main

import (
	"testing"

	"github.com/locker/locker/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOneOfManyMissesRebuilds(t *testing.T) {
	demotest.Check(t, `150 callers, 1 rebuild`)
}
