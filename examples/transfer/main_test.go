package main

import (
	"testing"

	"github.com/locker/locker/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOpposingTransfersConserveTheTotal(t *testing.T) {
	demotest.Check(t, `ann has 700\nbob has 1200\neve has 1100\nAfter 120 transfers the total is still 3000`)
}
