module github.com/locker/locker/contrib/lockcron

go 1.26.0

// A version here is the least that every user gets. test/go.mod has the newest.
// The manual relies on gocron's WithStartDateTimePast, which 2.16 lacks.
require (
	github.com/go-co-op/gocron/v2 v2.19.0
	github.com/google/uuid v1.6.0
	github.com/jonboulle/clockwork v0.5.0
	github.com/locker/locker v0.0.0-20261230095057-5639d45ea761
	github.com/stretchr/testify v1.11.1
	go.uber.org/goleak v1.3.0
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)

replace github.com/locker/locker => ../..
