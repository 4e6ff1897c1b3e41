// Package postgressql tests the PostgreSQL store on database/sql: with pgx and lib/pq as
// drivers, and with the transactions of sqlx and GORM.
package postgressql
