// Package topologies has only tests. They take locks through every adapter
// on real servers: a Cluster whose slots move, masters that fail over, replicas
// that must confirm, and servers that refuse some of what we send.
package topologies
