package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/examples/internal/demotest"
	"github.com/locker/locker/internal/testkit/pgtest"
)

const conserved = `ann has 700\nbob has 1200\neve has 1100\nAfter 120 transfers the total is still 3000`

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOpposingTransfersConserveTheTotal(t *testing.T) {
	t.Setenv("DATABASE_URL", "")
	demotest.Check(t, conserved)
}

func TestOpposingTransfersConserveTheTotalOnPostgres(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a server")
	}
	server := pgtest.Start(t)
	t.Setenv("DATABASE_URL", server.URL())

	output, err := demotest.Run(t, "")

	require.NoError(t, err, output)
	assert.Regexp(t, `DATABASE_URL.\n`+conserved, output)
	server.Await("SELECT NOT EXISTS (SELECT FROM pg_namespace WHERE nspname LIKE 'locker%')")
}

func TestBadDatabaseURLIsNotEchoed(t *testing.T) {
	t.Setenv("DATABASE_URL", "postgres://app:se#cret@127.0.0.1:port/test")

	output, err := demotest.Run(t, "")

	require.Error(t, err)
	assert.Contains(t, output, "DATABASE_URL must be")
	assert.NotContains(t, output, "cret")
}
