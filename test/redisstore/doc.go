// Package redisstore tests the Redis protocol through the store's own requests:
// what it keeps in Redis, what each script costs, and how it reads failures.
package redisstore
