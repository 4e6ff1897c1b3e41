package clients

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

func TestRedisotelTracesScripts(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	master.StartReplica()
	cluster := redistest.StartClusterWithReplicas(t, "--cluster-node-timeout", "60000")
	for topology, options := range map[string]redis.UniversalOptions{
		"server": {Addrs: []string{master.Addr}}, "Cluster": {Addrs: cluster.Addrs()},
	} {
		for replicas, name := range []string{topology, topology + " with a replica"} {
			t.Run(name, func(t *testing.T) {
				spans := tracetest.NewSpanRecorder()
				provider := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
				defer func() { assert.NoError(t, provider.Shutdown(context.Background())) }()
				rdb := redis.NewUniversalClient(&options)
				defer rdb.Close()
				require.NoError(t, redisotel.InstrumentTracing(rdb, redisotel.WithTracerProvider(provider)))

				adaptertest.Use(t, redisv9.New(rdb, redisstore.WithReplicas(replicas)))

				var statements strings.Builder
				for _, span := range spans.Ended() {
					for _, attribute := range span.Attributes() {
						statements.WriteString(attribute.Value.AsString() + "\n")
					}
				}
				assert.Regexp(t, `evalsha \w{40} \d+ .*\bkey\b`, statements.String())
			})
		}
	}
}
