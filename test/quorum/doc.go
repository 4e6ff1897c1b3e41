// Package quorum has only tests. They run a quorum on real Redis servers.
package quorum
