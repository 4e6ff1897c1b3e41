package redisstore

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"strings"
	"time"
)

// placeLife is how long a place in a queue outlives its waiter's last request.
// The living notice that it has ended within recheckLimit, and the two together
// must stay under the 5 s by which dead waiters may delay them.
const (
	placeLife    = 3 * time.Second
	recheckLimit = placeLife / 3
)

//go:embed lua/*.lua
var luaFiles embed.FS

// scriptSource is the one script that every operation runs in. Keys, tokens and
// metadata reach it only as arguments. Each part may use those before it.
var scriptSource = "local PLACE_MS = " + millis(placeLife) + "\n" +
	lua("common", "delay", "eviction") +
	"local function defineOperations()\n" +
	lua("server", "clock", "holders", "queue", "handoff", "run", "acquire", "lease") +
	onDemand("sets") + onDemand("once") + onDemand("convert") + onDemand("inspect") +
	"return run\nend\n" +
	lua("shortcuts", "batch")

// onDemand wraps a part, so that only the calls that need it pay for defining it.
func onDemand(part string) string { return "function onDemand." + part + "()\n" + lua(part) + "end\n" }

func lua(parts ...string) string {
	var source strings.Builder
	for _, part := range parts {
		text, err := luaFiles.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return source.String()
}

var scriptDigest = func() string {
	sum := sha1.Sum([]byte(scriptSource))
	return hex.EncodeToString(sum[:])
}()
