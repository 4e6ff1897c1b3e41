package imports

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// clientsOf has the client modules that each package brings. The other libraries bring none.
var clientsOf = map[string][]string{
	"redisv9":          {"github.com/redis/go-redis/v9"},
	"rueidis":          {"github.com/redis/rueidis"},
	"valkeygo":         {"github.com/valkey-io/valkey-go"},
	"redigo":           {"github.com/gomodule/redigo", "github.com/mna/redisc"},
	"backend/postgres": {"github.com/jackc/pgx/v5"},
	"stores":           {"github.com/redis/go-redis/v9", "github.com/jackc/pgx/v5", "github.com/go-sql-driver/mysql"},
}

// "go mod tidy" records what the tests of each imported package import. So when
// this test fails, the usual cure is to move a test into this module.
func TestUserGetsNoOtherClientInGoSum(t *testing.T) {
	users := map[string][]string{} // what each of them imports
	for _, p := range packages(t, pkg.isLibrary) {
		name := strings.TrimPrefix(p.ImportPath, module+"/")
		if clientsOf[name] == nil && !under(name, "contrib") {
			name = "core"
		}
		users[name] = append(users[name], p.ImportPath)
	}
	for name := range clientsOf {
		require.Contains(t, users, name)
	}

	for name, imports := range users {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			modules := []string{"."}
			if under(name, "contrib") {
				modules = append(modules, name)
			}
			sum := tidyUser(t, modules, append(imports, module))
			var found []string
			for _, clients := range clientsOf {
				found = append(found, slices.DeleteFunc(slices.Clone(clients), func(client string) bool {
					return !strings.Contains("\n"+sum, "\n"+client+" ")
				})...)
			}
			slices.Sort(found)
			assert.ElementsMatch(t, clientsOf[name], slices.Compact(found))
		})
	}
}

// tidyUser makes a module that requires ours in the given folders and imports the
// given packages. It returns the go.sum that "go mod tidy" leaves there.
func tidyUser(t *testing.T, modules, imports []string) string {
	t.Helper()
	files := map[string]string{"go.mod": "module example.com/user\ngo 1.26.0\n", "user.go": "package user\n"}
	for _, path := range imports {
		files["user.go"] += fmt.Sprintf("import _ %q\n", path)
	}
	for _, folder := range modules {
		dir, err := filepath.Abs(filepath.Join(root, folder))
		require.NoError(t, err)
		path := strings.TrimSuffix(module+"/"+folder, "/.")
		files["go.mod"] += fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", path, dir)
	}
	user := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(user, name), []byte(text), 0o600))
	}

	// Everything comes from the module cache, whose contents are already verified.
	_, err := goCommand(user, []string{"GOWORK=off", "GOPROXY=off", "GOSUMDB=off"}, "mod", "tidy")
	const cure = `".ci/run tidy" puts the modules that this test needs in the cache`
	if err != nil && os.Getenv("CI") == "" && strings.Contains(err.Error(), "GOPROXY=off") {
		t.Skip(cure)
	}
	require.NoError(t, err, cure)
	sum, err := os.ReadFile(filepath.Join(user, "go.sum"))
	require.NoError(t, err)
	return string(sum)
}
