package mysqltest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// installMariaDB feeds the server the scripts that make its system tables.
// mariadb-install-db does the same, but is slower and needs a program from the client's
// package.
func installMariaDB(server *exec.Cmd) error {
	program, err := filepath.EvalSymlinks(server.Path)
	if err != nil {
		return err
	}
	script := bytes.NewBufferString("CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n")
	for _, name := range []string{"system_tables", "performance_tables", "system_tables_data"} {
		// The directory and the file start with "mysql" or "mariadb", by the version.
		pattern := filepath.Join(filepath.Dir(program), "..", "share", "m*", "m*_"+name+".sql")
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			return fmt.Errorf("no file matches %s", pattern)
		}
		text, err := os.ReadFile(paths[0])
		if err != nil {
			return err
		}
		script.Write(text)
	}
	server.Stdin = script
	return runWith(server, "--bootstrap", "--debug-no-sync")
}

func installMySQL(server *exec.Cmd) error {
	return runWith(server, "--initialize-insecure", "--innodb-flush-method=nosync", "--innodb-doublewrite=OFF")
}

// runWith runs the server with the options that make it install. It writes no binary log,
// which a replica would replay, and does not wait for the disk.
func runWith(server *exec.Cmd, options ...string) error {
	server.Args = append(append(server.Args, options...), "--skip-log-bin", "--innodb-flush-log-at-trx-commit=0")
	if output, err := server.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}
