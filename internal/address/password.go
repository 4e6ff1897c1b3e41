package address

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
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

// takeLogin takes the options user and password, which pgx reads by itself.
func (o *Options) takeLogin(user *string, name, value string) (taken bool, err error) {
	switch plainName(name) {
	case "user", "username":
		err = set(user, value, parseText)
	case "password":
		err = set(&o.password, value, parseSecret)
	default:
		return false, nil
	}
	return true, optionError(name, err)
}

// applyPassword gives each server the password of the options. It refuses to replace
// another, since the wrong one would then be sent to the server.
func (d *Deployment) applyPassword() error {
	given := []*string{&d.password}
	for _, server := range d.Servers {
		given = append(given, &server.Password)
	}
	if d.postgres != nil {
		given = append(given, &d.postgres.ConnConfig.Password)
	}
	if d.mysql != nil {
		given = append(given, &d.mysql.Passwd)
	}

	password, source := d.password, "the option password"
	if d.PasswordFile != "" {
		var err error
		if password, err = readPassword(d.PasswordFile); err != nil {
			return d.errorf("the file of --password-file %w", err)
		}
		source = "the file of --password-file"
	}
	if password == "" {
		return nil
	}
	for _, own := range given {
		if *own != "" && *own != password {
			return d.errorf(source + " has one password, and the address or the driver's settings have another")
		}
		*own = password
	}
	return nil
}

const maxPasswordBytes = 64 << 10

// readPassword returns a file's one line, without the marks and spaces that editors put around it.
// Its errors leave out the path, since the password itself may have been given in its place.
func readPassword(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot be opened: %w", errors.Unwrap(err))
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxPasswordBytes+1))
	if err != nil {
		return "", fmt.Errorf("cannot be read: %w", errors.Unwrap(err))
	}
	password := bytes.Trim(bytes.TrimPrefix(text, []byte("\uFEFF")), " \t\r\n")
	switch {
	case len(password) == 0:
		return "", errors.New("is empty")
	case len(text) > maxPasswordBytes || bytes.ContainsAny(password, "\r\n\x00"):
		return "", errors.New("must have just the password, on one line and not in UTF-16")
	}
	return string(password), nil
}
