package redisstore

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"time"
)

// placeLife is how long a place in a queue outlives its waiter's last request.
// The living notice that it has ended within recheckLimit, and the two together
// must stay under the 5 s by which dead waiters may delay them.
const (
	placeLife    = 3 * time.Second
	recheckLimit = placeLife / 3
)

var (
	//go:embed lua/common.lua
	commonLua string
	//go:embed lua/holders.lua
	holdersLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/operations.lua
	operationsLua string
	//go:embed lua/batch.lua
	batchLua string
)

// scriptSource is the one script that every operation runs in. Keys, tokens and
// metadata reach it only as arguments.
var scriptSource = "local PLACE_MS = " + millis(placeLife) + "\n" +
	commonLua +
	"local function defineOperations()\n" + holdersLua + queueLua + operationsLua + "end\n" +
	batchLua

var scriptDigest = func() string {
	sum := sha1.Sum([]byte(scriptSource))
	return hex.EncodeToString(sum[:])
}()
