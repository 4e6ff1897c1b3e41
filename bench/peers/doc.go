// Package peers measures this library beside other Go lock libraries, and tests
// that it shares keys with them. It is a module of its own so that they stay out
// of users' builds. docs/performance.md has the commands.
package peers
