package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/address"
)

var addressWithPassword = regexp.MustCompile(`(?is)^\W*` + schemes + `://.*(@|password=)|:.*` + dsnServer)

// duration is a flag that takes what address.ParseDuration does, such as 90, 5min or 1h30m.
type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := address.ParseDuration(string(text))
	*d = duration(parsed)
	return err
}

// count is a flag that takes a decimal number. Kong's own decoder reads 010 as 8.
type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := address.ParseCount(string(text))
	*c = count(n)
	return err
}

// fence is a flag that takes a lock's fence, which an int may be too small for.
type fence int64

func (f *fence) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil || n <= 0 {
		return errors.New("expected a fence, as inspect shows it")
	}
	*f = fence(n)
	return nil
}

// refuseAddress keeps a server's URL, typed without --redis, from being printed
// or stored as a lock's name along with its password.
func refuseAddress(key string) error {
	if addressWithPassword.MatchString(key) {
		return usagef("the key looks like a server's address with a password; give that in --redis, --postgres, --mysql or the environment")
	}
	return nil
}

// verbatimStrings keeps the bytes of keys and arguments. Kong's own decoder
// passes them through JSON, which replaces invalid UTF-8.
func verbatimStrings() kong.Option {
	return kong.KindMapper(reflect.String, kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue("string")
		if err == nil {
			target.SetString(token.Value.(string))
		}
		return err
	}))
}

// fromEnvironment fills each flag that has a variable, unless the command line
// gives it or a flag that it excludes. Kong's own way would call the latter a
// conflict, and take an empty variable for a value.
func fromEnvironment() kong.Option {
	return kong.Resolvers(kong.ResolverFunc(func(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		value := os.Getenv(flag.Tag.Get("variable"))
		off := flag.IsBool() && slices.Contains([]string{"0", "false", "no"}, strings.ToLower(value))
		overridden := slices.ContainsFunc(ctx.Path, func(given *kong.Path) bool {
			return given.Flag != nil && slices.ContainsFunc(given.Flag.Xor, func(group string) bool { return slices.Contains(flag.Xor, group) })
		})
		if value == "" || off || overridden {
			return nil, nil
		}
		return value, nil
	}))
}

func usagef(format string, args ...any) error {
	return &exit.Error{Code: exit.Usage, Cause: fmt.Errorf(format, args...)}
}
