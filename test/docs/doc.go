// Package docs checks the README and the pages under docs: their Go compiles,
// their links lead somewhere, and the tests that they cite exist.
package docs
