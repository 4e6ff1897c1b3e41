// Package bench compares the three Redis clients under this library:
//
//	go test -bench . ./bench
//
// It uses the server that REDIS_URL names, where it touches only keys of its
// own and the fence counter, or else starts redis-server. With neither it uses
// miniredis, whose figures mean little.
//
// The nested module in peers compares this library with others.
package bench
