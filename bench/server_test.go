package bench

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

var warnOfMiniredis = sync.OnceFunc(func() {
	fmt.Println("No REDIS_URL and no redis-server: using miniredis, so these figures mean little.")
})

func redisURL() string { return strings.TrimSpace(os.Getenv("REDIS_URL")) }

func haveRealServer() bool { return redisURL() != "" || redistest.Available() }

func server(b *testing.B) adapters.Config {
	url := redisURL()
	switch {
	case !haveRealServer():
		warnOfMiniredis()
		return adapters.Config{Addr: redistest.Mini(b).Addr()}
	case url == "":
		return adapters.Config{Addr: redistest.Start(b).Addr}
	case !strings.Contains(url, "://"):
		url = "redis://" + url
	}
	opts, err := redis.ParseURL(url)
	if err != nil {
		// The error would quote the password.
		b.Fatal("REDIS_URL is not of the form redis://[user:password@]host:port[/db], rediss://... or host:port")
	}
	return adapters.Config{Addr: opts.Addr, Username: opts.Username, Password: opts.Password, DB: opts.DB, TLS: opts.TLSConfig}
}
