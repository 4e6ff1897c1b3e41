// Package compat runs the last release beside today's code on one Redis and on
// one PostgreSQL, as a fleet does during a rolling deploy or a rollback. The tests
// take the release from this repository's history, and build package peer against it.
package compat
