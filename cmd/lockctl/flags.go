package main

import (
	"errors"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

var urlWithPassword = regexp.MustCompile(`(?is)^\W*rediss?://.*(@|password=)`)

// duration is a flag that takes Go's syntax, or plain seconds as flock(1) does.
type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	s := strings.ToLower(strings.TrimSpace(string(text)))
	if strings.Trim(s, "0123456789.") == "" {
		s += "s"
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 {
		return errors.New("expected a duration such as 90s, 500ms or 1h30m, or seconds such as 90 or 1.5")
	}
	*d = duration(parsed)
	return nil
}

// count is a flag that takes a decimal number. Kong's own decoder reads 010 as 8.
type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return errors.New("expected a whole number")
	}
	*c = count(n)
	return nil
}

// refuseAddress keeps a server's URL, typed without --redis, from being printed
// or stored as a lock's name along with its password.
func refuseAddress(key string) error {
	if urlWithPassword.MatchString(key) {
		return usagef("the key looks like a server's address with a password; give that in --redis or REDIS_URL")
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
