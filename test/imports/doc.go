// Package imports has only tests. They hold the rules on what may import what,
// and on what reaches a user's go.sum.
//
// The go command does not notice changes outside this module when it caches a
// result, so run them with -count=1.
package imports
