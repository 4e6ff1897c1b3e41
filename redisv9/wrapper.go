package redisv9

import (
	"fmt"
	"reflect"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
)

// maxEmbedding ends the search in a wrapper that embeds a pointer to itself.
const maxEmbedding = 16

// clientsIn returns the go-redis clients that v is, or embeds at any depth, as
// structs. It takes reflection, because a wrapper that embeds an interface hides
// the methods that set one kind of client apart from another.
//
// Named fields are left alone: a wrapper may keep a Ring there for its cache.
func clientsIn(v reflect.Value, depth int) (clients []reflect.Value) {
	v = reflect.Indirect(v)
	if v.Kind() == reflect.Interface {
		v = reflect.Indirect(v.Elem())
	}
	if v.Kind() != reflect.Struct || depth > maxEmbedding {
		return nil
	}
	switch t := v.Type(); {
	case t == reflect.TypeFor[redis.Client](), t == reflect.TypeFor[redis.ClusterClient](),
		t == reflect.TypeFor[redis.AutoPipeliner](), movesKeys(t):
		return []reflect.Value{v}
	}
	for field, value := range v.Fields() {
		if field.Anonymous {
			clients = append(clients, clientsIn(value, depth+1)...)
		}
	}
	return clients
}

// movesKeys reports whether t is a client that moves keys to another server when
// one fails. MultiDBClient is matched by its name, because the type is new in
// go-redis 9.24 and this package builds with older versions too.
func movesKeys(t reflect.Type) bool {
	ring := reflect.TypeFor[redis.Ring]()
	return t == ring || t.Name() == "MultiDBClient" && t.PkgPath() == ring.PkgPath()
}

// unfit returns an error if one of the clients cannot keep locks.
func unfit(clients []reflect.Value) error {
	for _, client := range clients {
		switch t := client.Type(); {
		case movesKeys(t):
			return fmt.Errorf("%w: *%v moves keys when a server fails, so it cannot keep locks", backend.ErrInvalid, t)
		case t == reflect.TypeFor[redis.AutoPipeliner]():
			return fmt.Errorf("%w: pass the client that the AutoPipeliner was made from", backend.ErrInvalid)
		}
	}
	return nil
}

// clusterIn returns the Cluster client that client is or wraps, or nil. The
// clients are those that clientsIn found in it.
func clusterIn(client redis.UniversalClient, clients []reflect.Value) *cluster {
	found, ok := client.(clusterClient)
	if !ok {
		found, ok = only[clusterClient](clients)
	}
	if !ok {
		return nil
	}
	return &cluster{found}
}

// only returns the one client that clientsIn found, if there is just one and it is a T.
func only[T any](clients []reflect.Value) (client T, ok bool) {
	if len(clients) != 1 || !clients[0].CanAddr() || !clients[0].CanInterface() {
		return client, false
	}
	return reflect.TypeAssert[T](clients[0].Addr())
}
