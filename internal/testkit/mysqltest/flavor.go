package mysqltest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// A Flavor is one of the two servers that speak MySQL's protocol.
type Flavor int

// The flavors.
const (
	MariaDB Flavor = iota
	MySQL
)

// String returns "MariaDB" or "MySQL".
func (f Flavor) String() string { return flavors[f].name }

// traits are all that differs between the flavors.
type traits struct {
	name     string
	variable string   // the environment variable that can name the program
	programs []string // otherwise, where to look for it
	settings []string

	// install fills an empty data directory. It adds its own options to the command,
	// which would otherwise start the server, and runs it.
	install func(server *exec.Cmd) error

	follow    string // starts replication; its arguments are the primary's port, log file and log length
	logEnd    string // returns the binary log's last file and its length, as its first two columns
	awaitsLog string // the function that waits until a replica has applied the log up to there
}

var flavors = [...]traits{
	MariaDB: {
		name:     "MariaDB",
		variable: "MARIADB_SERVER",
		programs: []string{"mariadbd", "/usr/sbin/mariadbd"}, // on PATH only for root
		settings: []string{"innodb_log_file_size=16M", "log_slave_updates=ON"},
		install:  installMariaDB,
		// MariaDB's place in the log survives a crash of the replica only as a GTID.
		follow: `SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos;
			CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %[1]d, MASTER_USER = 'root',
			MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos`,
		logEnd:    "SHOW MASTER STATUS",
		awaitsLog: "MASTER_POS_WAIT",
	},
	MySQL: {
		name:     "MySQL",
		variable: "MYSQL_SERVER",
		programs: []string{"mysqld", "/usr/sbin/mysqld"},
		settings: []string{
			"innodb_redo_log_capacity=32M",
			"mysqlx=OFF", // or it listens on a second port, the same for every server
			"auto_generate_certs=OFF",
			"sha256_password_auto_generate_rsa_keys=OFF",
			"relay_log_recovery=ON",
		},
		install: installMySQL,
		follow: `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, SOURCE_USER = 'root',
			SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 3600, SOURCE_LOG_FILE = '%s', SOURCE_LOG_POS = %d`,
		logEnd:    "SHOW BINARY LOG STATUS",
		awaitsLog: "SOURCE_POS_WAIT",
	},
}

// find returns the path of the flavor's server.
func (f Flavor) find() (path string, err error) {
	programs := flavors[f].programs
	if named := os.Getenv(flavors[f].variable); named != "" {
		programs = []string{named}
	}
	for _, program := range programs {
		if path, err = f.check(program); err == nil {
			break
		}
	}
	return path, err
}

// check returns the path of a program, if it is of this flavor. MariaDB installs a mysqld too.
func (f Flavor) check(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	version, err := exec.Command(path, "--no-defaults", "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", path, err)
	}
	if bytes.Contains(version, []byte("-MariaDB")) != (f == MariaDB) {
		return "", fmt.Errorf("%s is not %v: set $%s to one that is", path, f, flavors[f].variable)
	}
	return filepath.Abs(path)
}
