package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/locker/locker/internal/address"
)

const (
	hidden = "***"
	// schemes matches those of the URLs that may hold a password.
	schemes = `(?:(?:redis|valkey)s?|(?:redis\+)?unix|postgres(?:ql)?|mysql|mariadb)`
	// dsnServer matches what follows the password in the form of MySQL's driver.
	dsnServer = `@(?:tcp[46]?|unix)\(`
)

var (
	// A password can reach a message in a URL that was typed in the place of
	// a key or a command, perhaps cut short, or from a server that quotes an
	// AUTH that it does not know.
	urlCredentials = regexp.MustCompile(`(?is)(` + schemes + `://).*(@)|(` + schemes + `://[^/:\s]*:|password=)[^"\s]*`)
	dsnCredentials = regexp.MustCompile(`(?is)(^|["\s])[^"\s]*:[^\s].*(` + dsnServer + `)`)
	// hintedURL matches a URL in a hint of lockctl's own: a bare scheme, or one with placeholders.
	hintedURL     = regexp.MustCompile(` (?:` + schemes + `://(?::PASSWORD@HOST|/path)?[,;.:]?(?: |$))+`)
	echoedCommand = regexp.MustCompile(`(?s), with args beginning with.*`)

	// wording puts the library's errors in the terms of the command line.
	wording = strings.NewReplacer(
		"locker: ", "",
		": context deadline exceeded", " (the wait is over)",
		"expected value value", "expected a value", // kong's
		"the backend lacks", "a quorum lacks",
		"a Cluster client", "--cluster",
		"redisstore.WithSharding()", "--sharding",
		"redisstore.WithLockDelay(0)", "--lock-delay 0",
		"postgres.WithLockDelay(0)", "--lock-delay 0",
	)
)

// explain returns the message for err, which is empty if none is due.
func explain(err error) string {
	if err == nil {
		return ""
	}
	return wording.Replace(err.Error())
}

// say prints a line of lockctl's own. Nothing else writes to standard error, so
// no password or control character gets there.
func say(text string) {
	fmt.Fprintln(os.Stderr, "lockctl:", escapeLine(redact(text)))
}

// redact hides the passwords in text, and leaves the hints between them readable.
func redact(text string) string {
	text = echoedCommand.ReplaceAllString(text, "")
	hints := append(hintedURL.FindAllString(text, -1), "")
	var redacted strings.Builder
	for i, part := range hintedURL.Split(text, -1) {
		part = urlCredentials.ReplaceAllString(part, "$1${3}"+hidden+"$2")
		redacted.WriteString(dsnCredentials.ReplaceAllString(part, "${1}"+hidden+"$2") + hints[i])
	}
	return redacted.String()
}

// hideArguments removes from the flag parser's message each argument or variable
// that could be an address with a password, or the end of one that the shell has
// split.
func hideArguments(message string, args []string) string {
	for _, arg := range args {
		_, value, _ := strings.Cut(arg, "=")
		for _, part := range []string{arg, value, strings.ToLower(value)} { // kong lowers a bool's
			if strings.Contains(part, "@") || address.MayHoldPassword(part) {
				message = strings.NewReplacer(strconv.Quote(part), hidden, part, hidden).Replace(message)
			}
		}
	}
	return message
}
