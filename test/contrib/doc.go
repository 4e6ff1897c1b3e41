// Package contrib has only tests: those of the contrib modules that need a Redis
// client, which those modules must not require.
package contrib

import (
	// This keeps the newest Prometheus client in go.mod, and so in the workspace.
	_ "github.com/prometheus/client_golang/prometheus"
)
