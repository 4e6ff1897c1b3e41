// Package bench measures this library on each Redis client:
//
//	go test -bench 'OneCaller|ManyKeys|HotKey' ./bench
//
// Those three use the server that REDIS_URL names, where they touch only keys of
// their own and the fence counter, or else start redis-server. With neither they
// use miniredis, whose figures mean little.
//
// The others hold or await very many locks, some on PostgreSQL too. They take
// minutes and start servers of their own. With -short they are a hundredth of
// their size.
//
// The nested module in peers compares this library with others.
package bench
