package imports

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/locker/locker"
	root   = "../.."
)

// pkg is what "go list" says of a package. Its tests are left out.
type pkg struct {
	ImportPath, Name string
	Imports          []string
	Deps             []string // all that it imports, directly or not
}

// under reports whether path is one of the trees, or is inside one.
func under(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(path+"/", tree+"/") })
}

func isStandard(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return !strings.Contains(first, ".")
}

func (p pkg) isEngine() bool {
	return p.ImportPath == module+"/backend" || under(p.ImportPath, module+"/internal/engine", module+"/internal/store/batch")
}

// isProduct is false for the packages that serve only tests and benchmarks.
func (p pkg) isProduct() bool {
	return !under(p.ImportPath, module+"/test", module+"/bench", module+"/internal/testkit", module+"/examples/internal/demotest")
}

// isLibrary reports whether users can import the package.
func (p pkg) isLibrary() bool {
	return p.isProduct() && p.Name != "main" && !strings.Contains(p.ImportPath+"/", "/internal/")
}

// goCommand runs the go command in dir, with more variables in its environment.
func goCommand(dir string, env []string, args ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s", cmd, err, &stderr)
	}
	return out, nil
}

// workspace lists the packages of every module, once for each system.
var workspace = sync.OnceValues(func() (all []pkg, err error) {
	for _, system := range []string{"linux", "darwin", "windows"} {
		out, err := goCommand(root, []string{"GOOS=" + system}, "list", "-json=ImportPath,Name,Imports,Deps", "work")
		if err != nil {
			return nil, err
		}
		for list := json.NewDecoder(bytes.NewReader(out)); list.More(); {
			var p pkg
			if err := list.Decode(&p); err != nil {
				return nil, err
			}
			all = append(all, p)
		}
	}
	return all, nil
})

// packages returns those that match. There must be some, or a rule would pass
// only because a folder has moved.
func packages(t *testing.T, match func(pkg) bool) []pkg {
	t.Helper()
	all, err := workspace()
	require.NoError(t, err)
	found := slices.DeleteFunc(slices.Clone(all), func(p pkg) bool { return !match(p) })
	require.NotEmpty(t, found)
	return found
}

// forbid fails if a package that matches depends on a forbidden one.
func forbid(t *testing.T, match func(pkg) bool, forbidden func(path string) bool) {
	t.Helper()
	var breaches []string
	for _, p := range packages(t, match) {
		if i := slices.IndexFunc(p.Deps, forbidden); i >= 0 {
			breaches = append(breaches, p.ImportPath+" depends on "+p.Deps[i])
		}
	}
	slices.Sort(breaches)
	assert.Empty(t, slices.Compact(breaches))
}

func TestCoreAndEngineUseOnlyTheStandardLibrary(t *testing.T) {
	forbid(t, func(p pkg) bool { return p.ImportPath == module || p.isEngine() }, func(path string) bool {
		return !isStandard(path) && path != module && path != module+"/backend" && !under(path, module+"/internal")
	})
}

func TestEngineNeverImportsTheRoot(t *testing.T) {
	forbid(t, pkg.isEngine, func(path string) bool { return path == module })
}

func TestLeadersShardsAndNamesUseOnlyThePublicAPI(t *testing.T) {
	for _, p := range packages(t, func(p pkg) bool { return under(p.ImportPath, module+"/election", module+"/shards", module+"/byname") }) {
		for _, path := range p.Imports {
			assert.True(t, isStandard(path) || under(path, module) && !under(path, module+"/internal"), "%s imports %s", p.ImportPath, path)
		}
	}
}

func TestNoLibraryButPostgresAndStoresImportsPgx(t *testing.T) {
	forbid(t, func(p pkg) bool {
		return p.isLibrary() && !under(p.ImportPath, module+"/backend/postgres", module+"/stores")
	},
		func(path string) bool { return under(path, "github.com/jackc") })
}

func TestOnlyStoresAndLockctlImportAMySQLDriver(t *testing.T) {
	forbid(t, func(p pkg) bool {
		return p.isProduct() && !under(p.ImportPath, module+"/stores", module+"/cmd/lockctl", module+"/internal/address")
	}, func(path string) bool { return !under(path, module) && strings.Contains(path, "mysql") })
}

func TestSQLStoreImportsNoDriver(t *testing.T) {
	forbid(t, func(p pkg) bool { return under(p.ImportPath, module+"/backend/sqlstore") },
		func(path string) bool { return !isStandard(path) && !under(path, module) })
}

// A module's go.mod also lists what its tests and its dependencies import.
func TestOnlyTheTestModuleRequiresSQLite(t *testing.T) {
	files, err := goCommand(root, nil, "list", "-m", "-f", "{{.Path}} {{.GoMod}}")
	require.NoError(t, err)
	var users []string
	for line := range strings.Lines(string(files)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		if bytes.Contains(text, []byte("sqlite")) {
			users = append(users, path)
		}
	}
	assert.Equal(t, []string{module + "/test"}, users)
}

func TestProductNeverImportsTheTestKit(t *testing.T) {
	forbid(t, pkg.isProduct, func(path string) bool { return under(path, module+"/internal/testkit") })
}
