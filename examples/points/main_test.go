package main

import (
	"testing"

	"github.com/locker/locker/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestRewardIsPaidOnce(t *testing.T) {
	demotest.Check(t, `80 deliveries of 10 rewards paid 500 points`)
}
