module github.com/locker/locker

go 1.26.0

// A version here is the least that every user gets, so each is the oldest that serves.
// test/go.mod has the newest, and ".ci/run oldest" tests these.
require (
	github.com/alecthomas/kong v1.11.0 // the oldest that lockctl was tested with
	github.com/alicebob/miniredis/v2 v2.40.0 // ClockTTL, for the examples
	github.com/go-sql-driver/mysql v1.9.3 // for package stores; the oldest that was tested
	github.com/gomodule/redigo v1.8.9 // the last of 1.8; later ones add nothing that we use
	github.com/jackc/pgx/v5 v5.8.0 // ShouldPing is from 5.7.6, which also requires x/crypto
	github.com/mna/redisc v1.4.0 // also the newest
	github.com/redis/go-redis/v9 v9.22.0 // NoRetry is from 9.19, but PubSub.Receive can hang in 9.20.1 and 9.21
	github.com/redis/rueidis v1.0.69 // the oldest that was tested with EnableRedirect
	github.com/stretchr/testify v1.11.1 // as pgx requires
	github.com/valkey-io/valkey-go v1.0.67 // the oldest that was tested with EnableRedirect
	go.uber.org/goleak v1.3.0
	golang.org/x/sys v0.31.0 // as rueidis requires
	golang.org/x/term v0.30.0 // the one that goes with x/sys
)

require (
	filippo.io/edwards25519 v1.1.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.2 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/rogpeppe/go-internal v1.6.1 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	golang.org/x/sync v0.17.0 // indirect
	golang.org/x/text v0.29.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
