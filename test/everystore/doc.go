// Package everystore runs what is built on the client's API, such as shards.Run and
// Lock.Wanted, on each kind of real store.
package everystore
