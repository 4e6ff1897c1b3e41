package main

import (
	"testing"

	"github.com/locker/locker/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestAnotherLeaderTakesOver(t *testing.T) {
	demotest.Check(t, `(\w+ leads after .*\n\w+ is killed\n){3}3 leaders, one at a time`)
}
