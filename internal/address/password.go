package address

import (
	"errors"
	"regexp"
	"strings"
)

var (
	// passwordSetting matches a password as other programs' connection strings give it.
	passwordSetting = regexp.MustCompile(`(?i)\b(pass(w(or)?d)?|pwd)\s*=`)
	// strayAddress matches a value that holds a URL, or a user and a password.
	strayAddress  = regexp.MustCompile(`(?s)://|:.*@`)
	queryOption   = regexp.MustCompile(`\?[\w-]+=`)
	parameterName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
)

var errPasswordPlace = errors.New(`the password goes before the host and an "@", with any "=" in it as %3D`)

// MayHoldPassword reports whether text looks like an address or a setting with a
// password in it, and so must not be quoted.
func MayHoldPassword(text string) bool {
	return strayAddress.MatchString(text) || passwordSetting.MatchString(text)
}

// misplacesPassword reports whether settings for a server may hold a password. A server
// quotes those that it does not know, in its error and its log.
func misplacesPassword(settings map[string]string) bool {
	for name, value := range settings {
		if !parameterName.MatchString(name) || MayHoldPassword(name+"="+value) {
			return true
		}
	}
	return false
}

// checkUser refuses a user and a password that were percent-encoded as one. A database
// would quote both as the user's name.
func checkUser(user, password string) error {
	if password == "" && strings.Contains(user, ":") {
		return errors.New(`the ":" between the user and the password must not be percent-encoded`)
	}
	return nil
}

// cutCredentials splits a URL that has lost its scheme at the last "@". It does not use
// url.Parse, which takes one host, and ends a password at the first "/", "?" or "#".
func cutCredentials(address string) (credentials, rest string, err error) {
	// With an "@" in such a password, the rest of it would be taken for the host.
	if start, _, _ := strings.Cut(address, "?"); passwordSetting.MatchString(start) {
		return "", "", errPasswordPlace
	}
	at := strings.LastIndex(address, "@")
	if at < 0 {
		return "", address, nil
	}
	if queryOption.MatchString(address[:at]) {
		return "", "", errors.New(`write a "?" in the password as %3F, and an "@" in an option as %40`)
	}
	return address[:at], address[at+1:], nil
}
