package address

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPostgresAddressesAsPeopleTypeThem(t *testing.T) {
	for address, want := range map[string]string{
		"Postgresql://ann:Pw@db/shop?sslmode=disable":                    "ann Pw db shop",
		"POSTGRES://ann:p@w%2F@db/shop":                                  "ann p@w/ db shop",
		"postgres://ann%40corp:pw@a:1,b:2/shop?options=-c%20a.b%3D1":     "ann@corp pw a shop",
		"postgres:///shop?host=/sql/a:b:c&user=ann&password=pw":          "ann pw /sql/a:b:c shop",
		"host=db user=ann@corp password='a://b@c' dbname=x TimeZone=UTC": "ann@corp a://b@c db x",
	} {
		d, err := Parse(Postgres, Options{}, address)
		require.NoError(t, err, address)
		c := d.postgres.ConnConfig
		assert.Equal(t, want, strings.Join([]string{c.User, c.Password, c.Host, c.Database}, " "))
	}
}

func TestPostgresAddressThatMisplacesThePasswordIsRefused(t *testing.T) {
	for _, address := range []string{
		"ann:hunter2@db/shop?sslmode=disable",
		"ann:hunter2@db/shop",
		"ann:hunter2=@db/shop",
		"db/shop?password=hunter2",
		"postgres:/ann:hunter2@db/shop?sslmode=disable",
		"postgres:///ann:hunter2@db/shop",
		"postgres://ann:1/hunter2@db/shop",
		"postgres://ann:p@ss/hunter2@db/shop",
		"postgres://ann:1?hunter2=@db/shop",
		"postgres://db/shop;password=hunter2",
		"postgresql+psycopg://ann:hunter2@db/shop?sslmode=disable",
		"jdbc:postgresql://db/shop?user=ann&password=hunter2",
		"redis://:hunter2@db?db=1",
		`"postgres://ann:hunter2@db/shop?sslmode=disable"`,
		"DATABASE_URL=postgres://ann:hunter2@db/shop",
		"dbname=postgres://ann:hunter2@db/shop",
		"Host=db;Username=ann;Password=hunter2",
		"Host=db Password=hunter2",
		"host=a,db;pwd=hunter2",
		"host=db user= password=hunter2",
		"host=db password=my hunter2 dbname=shop",
		"host=db sslrootcert=ca.pem;pwd=hunter2",
	} {
		_, err := Parse(Postgres, Options{}, address)
		require.Error(t, err, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
