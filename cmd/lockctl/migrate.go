package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/locker/locker/backend/sqlstore"
)

type migrateCommand struct {
	Print bool `help:"Print the SQL, for a migration tool of your own, and connect to nothing. It is PostgreSQL's unless there is an address for MySQL, whose SQL is for the mysql client."`
}

func (*migrateCommand) Help() string {
	return `It is safe to run again, and from many machines at once. Redis needs no migration.`
}

func (c *migrateCommand) Run(server *serverFlags) error {
	if c.Print {
		return printMigrations(server)
	}
	if server.Postgres == nil && server.MySQL == nil {
		return usagef("only PostgreSQL and MySQL need a migration: give --postgres or --mysql, or set LOCKCTL_POSTGRES or LOCKCTL_MYSQL")
	}
	locks, err := server.open()
	if err != nil {
		return err
	}
	defer locks.Connection.Close()
	if err := locks.Migrate(context.Background()); err != nil {
		return err
	}
	return write([]byte("the schema is up to date\n"))
}

func printMigrations(server *serverFlags) error {
	scripts, err := migrations(server)
	if err != nil {
		return err
	}
	for i := range scripts {
		scripts[i] = fmt.Sprintf("-- Migration %d\n%s", i+1, scripts[i])
	}
	return write([]byte(strings.Join(scripts, "\n")))
}

// migrations returns a script for each version of the schema.
func migrations(server *serverFlags) (scripts []string, err error) {
	if server.MySQL != nil {
		// The mysql client would otherwise end a procedure at its first semicolon.
		for _, statements := range sqlstore.MySQLMigrations() {
			scripts = append(scripts, "DELIMITER //\n"+strings.Join(statements, "\n//\n")+"\n//\nDELIMITER ;\n")
		}
		return scripts, nil
	}
	options := server.options()
	if server.Postgres != nil && *server.Postgres != "" {
		deployment, err := server.parse() // the address may name the schema
		if err != nil {
			return nil, err
		}
		options = deployment.Options
	}
	return options.PostgresMigrations()
}
