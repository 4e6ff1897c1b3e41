package docs

import (
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/locker/locker"

// imports are the packages that a snippet may use, by the names that it uses.
var imports = map[string]string{
	"context": "context", "errors": "errors", "fmt": "fmt", "http": "net/http", "log": "log", "net": "net",
	"io": "io", "fs": "io/fs", "os": "os", "slog": "log/slog", "sql": "database/sql", "strings": "strings", "sync": "sync",
	"atomic": "sync/atomic", "signal": "os/signal", "syscall": "syscall", "slices": "slices",
	"testing": "testing", "synctest": "testing/synctest", "time": "time", "tls": "crypto/tls",

	"locker": module, "backend": module + "/backend", "conformance": module + "/conformance",
	"memory": module + "/backend/memory", "quorum": module + "/backend/quorum", "redisstore": module + "/backend/redisstore",
	"redisv9": module + "/redisv9", "lockrueidis": module + "/rueidis", "redigo": module + "/redigo",
	"valkeygo": module + "/valkeygo", "postgres": module + "/backend/postgres", "election": module + "/election",
	"shards": module + "/shards", "byname": module + "/byname", "locktest": module + "/locktest",
	"stores": module + "/stores", "lockprom": module + "/contrib/lockprom", "lockotel": module + "/contrib/lockotel", "lockcron": module + "/contrib/lockcron",

	"redis": "github.com/redis/go-redis/v9", "rueidis": "github.com/redis/rueidis",
	"redigoredis": "github.com/gomodule/redigo/redis", "redisc": "github.com/mna/redisc",
	"valkey": "github.com/valkey-io/valkey-go", "pgx": "github.com/jackc/pgx/v5", "pgxpool": "github.com/jackc/pgx/v5/pgxpool",
	"prometheus": "github.com/prometheus/client_golang/prometheus", "otel": "go.opentelemetry.io/otel",
	"gocron": "github.com/go-co-op/gocron/v2", "sqlstore": module + "/backend/sqlstore", "gorm": "gorm.io/gorm",
	"certmagic": "github.com/caddyserver/certmagic", "goose": "github.com/pressly/goose/v3", "tusd": "github.com/tus/tusd/v2/pkg/handler",
}

// given is what every snippet may take for granted.
const given = `package page

import (
	"context"
	"database/sql"

	"github.com/redis/go-redis/v9"
	"` + module + `"
)

var (
	ctx   context.Context
	locks *locker.Client
	rdb   *redis.Client
	db    *sql.DB
	work  func(context.Context) error
)
`

var goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")

// TestSnippetsCompile builds each page as a package, so a block may use what
// another on its page declares. An overlay puts them all in this directory.
func TestSnippetsCompile(t *testing.T) {
	dir := t.TempDir()
	overlay := struct{ Replace map[string]string }{make(map[string]string)}
	args := []string{"build", "-overlay", filepath.Join(dir, "overlay.json")}
	for page, text := range pages(t) {
		blocks := goBlock.FindAllStringSubmatchIndex(text, -1)
		if len(blocks) == 0 {
			continue
		}
		pkg := filepath.Base(page) + ".page"
		add := func(name, source string) {
			path := filepath.Join(dir, pkg+name)
			overlay.Replace[filepath.Join(pkg, name)] = path
			require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
		}
		add("given.go", given)
		for _, at := range blocks {
			line := strings.Count(text[:at[2]], "\n") + 1
			add(fmt.Sprintf("line%d.go", line), file(t, fmt.Sprintf("//line %s:%d\n%s", page, line, text[at[2]:at[3]])))
		}
		args = append(args, "./"+pkg)
	}
	encoded, err := json.Marshal(overlay)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(args[2], encoded, 0o600))
	out, err := exec.Command("go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// file makes a Go file of a block of declarations or of statements.
func file(t *testing.T, block string) string {
	parsed, err := parser.ParseFile(token.NewFileSet(), "", "package page\n"+block, 0)
	if err != nil {
		block = "func _() error {\n" + block + "return nil\n}\n"
		parsed, err = parser.ParseFile(token.NewFileSet(), "", "package page\n"+block, 0)
		require.NoError(t, err)
	}
	lines, seen := []string{"package page"}, make(map[string]bool)
	for _, name := range parsed.Unresolved {
		if path := imports[name.Name]; path != "" && !seen[path] {
			lines, seen[path] = append(lines, fmt.Sprintf("import %s %q", name.Name, path)), true
		}
	}
	return strings.Join(append(lines, block), "\n")
}
