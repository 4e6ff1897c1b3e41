// Package sqlstore tests backend/sqlstore on MariaDB, MySQL and SQLite, with their drivers.
package sqlstore
