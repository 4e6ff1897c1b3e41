// Package contrib has only tests: those of the contrib modules that need a Redis
// client, which those modules must not require.
package contrib

// This import keeps the newest Prometheus client in go.mod, and so in the workspace.
import _ "github.com/prometheus/client_golang/prometheus"
