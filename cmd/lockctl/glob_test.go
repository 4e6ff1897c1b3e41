package main

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/redistest"
)

func TestGlobAgreesWithRedis(t *testing.T) {
	t.Parallel()
	server, random := redistest.Start(t), rand.New(rand.NewPCG(1, 2))
	word := func(most int) string {
		const alphabet = `aaabb/**??[[]]^-\`
		text := make([]byte, 1+random.IntN(most))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(text)
	}
	for range 300 {
		server.Do("SET", word(4), "x")
	}
	keys := server.Admin.Keys(t.Context(), "*").Val()

	for range 1000 {
		pattern := word(7)
		want, err := server.Admin.Keys(t.Context(), pattern).Result()
		require.NoError(t, err)
		g := parseGlob(pattern)
		got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, g.prefix()) || !g.matches(key) })
		slices.Sort(got)
		slices.Sort(want)
		require.Equal(t, strings.Join(want, " "), strings.Join(got, " "), pattern)
	}
}

func TestGlobPrefix(t *testing.T) {
	for pattern, want := range map[string]string{"*": "", "job:*": "job:", `a\*b?c`: "a*b", "é\xff[ab]": "é\xff", "exact": "exact"} {
		assert.Equal(t, want, parseGlob(pattern).prefix())
	}
}
