package main

import (
	"io"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "example.com/locker"

var release = fstest.MapFS{
	"README.md":    {Data: []byte("Place a `Fence` on it.\n\n```go\nlocks.Close() // and `Quoted`\nelection.New()\n```\nSpare `LockAll`.\n")},
	"docs/a.md":    {Data: []byte("Implement `backend.Backend`, and read `info.\nHolders`.\n")},
	"CHANGELOG.md": {Data: []byte("- `locker.Fence` is new.\n")},
}

func checkWith(changelog, report string) error {
	today := fstest.MapFS{}
	if changelog != "" {
		today["CHANGELOG.md"] = &fstest.MapFile{Data: []byte(changelog)}
	}
	return check(io.Discard, strings.NewReader(report), module, release, today)
}

func TestAChangeThatTheManualNeverShowedPasses(t *testing.T) {
	for _, report := range []string{
		"",
		"- Place: removed\n- Spare: removed\n", // only in prose
		"- Lock: removed\n",                    // only within a longer name
		"- ./backend.Backend.Hidden: removed\n",
		"- package example.com/locker/hidden: removed\n",
	} {
		assert.NoError(t, checkWith("", report), report)
	}
}

func TestAChangeThatTheManualShowedNeedsItsNameInTheChangelog(t *testing.T) {
	for line, name := range map[string]string{
		"Fence: changed from func() int64 to func() (int64, error)": "locker.Fence",
		"(*Client).Close: removed":                                  "Client.Close",
		"(*Pool[K, V]).Close: removed":                              "Pool.Close",
		"(*inner).Close, method set of *Client: removed":            "Client.Close",
		"Info.Holders: changed from []Holder to int":                "Info.Holders",
		"./backend/postgres.(*Store).Close: removed":                "Store.Close",
		"./election.New: removed":                                   "election.New",
		"example.com/other.Info.Holders: removed":                   "Info.Holders",
		"./backend.Backend.Novel: added":                            "backend.Backend",
		"./backend.Backend.novel: added unexported method":          "backend.Backend",
		"package example.com/locker/election: removed":              "example.com/locker/election",
	} {
		require.ErrorContains(t, checkWith("", "- "+line), "CHANGELOG.md that has `"+name+"`", line)
		require.NoError(t, checkWith("- Change your use of `"+name+"`.", "- "+line), line)
	}
	require.NoError(t, checkWith("`locker.Client.Close` is gone.", "- (*Client).Close: removed"))
}

func TestNothingElseInTheChangelogExplainsAChange(t *testing.T) {
	for _, changelog := range []string{
		"Fence your writes.", "`Fence`", "locker.Fence", "`Lock.Fence`", "`locker.FenceOf`", "`locker.Fence.Next`",
		"- `locker.Fence` is new.\n", // the release had this line
	} {
		assert.Error(t, checkWith(changelog, "- Fence: removed\n- Place: removed\n"), changelog)
	}
}

func TestWhatCannotBeReadFails(t *testing.T) {
	require.ErrorContains(t, checkWith("", "something new"), "cannot read this line")
	require.ErrorContains(t, check(io.Discard, strings.NewReader(""), module, fstest.MapFS{}, release), "release's manual")
}
