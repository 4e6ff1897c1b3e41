package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Keys and metadata are any bytes, and others choose them. What is printed of
// them must not be able to steer a terminal or forge a row.

// escapeCell returns s as it is if that cannot be misread, and otherwise as a
// Go string literal.
func escapeCell(s string) string {
	quoted := strconv.Quote(s)
	if quoted[1:len(quoted)-1] != s || s != strings.TrimSpace(s) || s == blank || strings.Contains(s, "  ") {
		return quoted
	}
	return s
}

// escapeLine escapes what is not printable in a message, and leaves its quotes.
func escapeLine(s string) string {
	var line strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		char := s[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		line.WriteString(char)
		s = s[size:]
	}
	return line.String()
}

// escapeJSON escapes the unprintable characters that encoding/json lets through,
// such as DEL, the C1 controls and changes of direction. The document's meaning
// stays the same.
func escapeJSON(document []byte) []byte {
	var escaped []byte
	for _, r := range string(document) {
		if r == '\n' || strconv.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
