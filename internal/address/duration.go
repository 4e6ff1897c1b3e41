package address

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

var errDuration = errors.New("expected a duration such as 90s, 500ms, 5min, 1h30m, 7d or 1w, or seconds such as 90 or 1.5")

// durationTerm matches a number and its unit, at the start of a duration.
var durationTerm = regexp.MustCompile(`^([\d.]+)\s*(\pL+)\s*`)

// A unit is so many of one that Go knows.
type unit struct {
	spellings *regexp.Regexp
	count     int64
	of        string
}

var units = []unit{
	{regexp.MustCompile(`^(w|wks?|weeks?)$`), 7 * 24, "h"},
	{regexp.MustCompile(`^(d|days?)$`), 24, "h"},
	{regexp.MustCompile(`^(hrs?|hours?)$`), 1, "h"},
	{regexp.MustCompile(`^(mins?|minutes?)$`), 1, "m"},
	{regexp.MustCompile(`^(secs?|seconds?)$`), 1, "s"},
}

// ParseDuration reads terms such as "1h30m", "1h 30min" or "2 weeks", or plain seconds
// as flock(1) does.
func ParseDuration(text string) (total time.Duration, err error) {
	rest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "+")
	if strings.Trim(rest, "0123456789.") == "" {
		rest += "s"
	}
	for rest != "" {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil {
			return 0, errDuration
		}
		u := unitOf(term[2])
		d, err := time.ParseDuration(term[1] + u.of)
		if err != nil || int64(d) > int64(math.MaxInt64-total)/u.count {
			return 0, errDuration
		}
		total, rest = total+time.Duration(int64(d)*u.count), rest[len(term[0]):]
	}
	return total, nil
}

// unitOf leaves a name that it does not know to Go.
func unitOf(name string) unit {
	for _, u := range units {
		if u.spellings.MatchString(name) {
			return u
		}
	}
	return unit{count: 1, of: name}
}
