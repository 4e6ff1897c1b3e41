package address

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOptionsInAnAddress(t *testing.T) {
	for address, want := range map[string]Options{
		"db":                         {},
		"a,b?cluster&prefix={a}%3A":  {Cluster: true, Prefix: "{a}:"},
		"db?Cluster=no&sharding=YES": {Sharding: true},
		"redis://a?quorum=1&prefix=p,redis://b?prefix=p":    {Quorum: true, Prefix: "p"},
		"db?replicas=010&lock-delay=0":                      {Replicas: 10, LockDelay: new(time.Duration)},
		"db?sentinel=m&sentinel_password=a:b%40":            {Sentinel: new("m"), SentinelPassword: "a:b@"},
		"rediss://db?cacert=/a&cert=/b&cert_key=/c":         {CACert: "/a", Cert: "/b", CertKey: "/c"},
		"postgres://db/shop?schema=s&lock-delay=1m":         {Schema: new("s"), LockDelay: new(time.Minute)},
		"user=ann host=db schema=s lock_delay=1.5":          {Schema: new("s"), LockDelay: new(1500 * time.Millisecond)},
		"mysql://db/shop?ssl-ca=/a&ssl_cert=/b&sslkey=%2Fc": {CACert: "/a", Cert: "/b", CertKey: "/c"},
	} {
		kind, err := KindOf(address)
		require.NoError(t, err, address)
		d, err := Parse(kind, Options{}, address)
		require.NoError(t, err, address)
		assert.Equal(t, want, d.Options, address)
	}
}

func TestAnAddressAddsToTheFlagsButMayNotContradictThem(t *testing.T) {
	flags := Options{Prefix: "a", LockDelay: new(time.Duration)}
	d, err := Parse(Redis, flags, "db?prefix=a&replicas=1")
	require.NoError(t, err)
	assert.Equal(t, Options{Prefix: "a", LockDelay: new(time.Duration), Replicas: 1}, d.Options)

	for _, address := range []string{"db?prefix=b", "db?prefix=", "db?lock_delay=1"} {
		_, err := Parse(Redis, flags, address)
		assert.ErrorIs(t, err, errTwoValues, address)
	}
}
