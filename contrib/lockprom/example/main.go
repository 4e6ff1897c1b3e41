// Command example serves /metrics for a shop whose locks meet contention and
// every kind of trouble, so that each panel of the dashboard has something to
// show and each alert fires. The locks are in memory. Ctrl-C stops it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/locker/locker/contrib/lockprom"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:2112", "the `address` to serve /metrics on")
	flag.Parse()
	log.Fatal(serve(*addr))
}

func serve(addr string) error {
	reg := prometheus.NewRegistry()
	hook, err := lockprom.New(reg, lockprom.WithGroups(groupOf, "stock", "report", "leader", "billing", "search", "mail"))
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("serving http://%s/metrics\n", ln.Addr())
	startTraffic(context.Background(), hook)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(reg, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	return server.Serve(ln)
}

// groupOf puts "lock:stock:1" in the group "stock".
func groupOf(key string) string {
	group, _, _ := strings.Cut(strings.TrimPrefix(key, "lock:"), ":")
	return group
}
