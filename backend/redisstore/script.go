package redisstore

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// luaConstants writes values into the scripts' text, where they cost nothing to define.
// Times are in milliseconds.
var luaConstants = strings.NewReplacer(
	"WAKES_PER_HEARTBEAT", "1024",
	"HEARTBEAT", millis(backend.HeartbeatInterval),
	"ADDRESS_LIFE", millis(backend.AddressLife),
	"ADDRESS_MEMORY", millis(backend.AddressMemory),
	// How much of an address is stored beside its number, to tell apart two that share one.
	// With members of up to 64 bytes, Redis keeps a small set in one block of memory.
	"ADDRESS_CHECK", "8",
	// How long a partition must hear from nobody to suspect a pause of the server.
	"SILENCE", millis(backend.AddressLife/2),
	// A partition's key outlasts its queues. Its expiry is set again only once it has
	// fallen short by the slack.
	"PARTITION_LIFE", millis(backend.AddressMemory+30*time.Second),
	"PARTITION_SLACK", millis(25*time.Second),
	// The longest times between looks at a key with waiters: as a rule; while a spared waiter
	// or a lock delay is in the way; and if it may be freed unseen, when every heartbeat is to
	// find it due.
	"ROUTINE_CHECK", "4000",
	"SPARED_CHECK", "250",
	"UNSEEN_CHECK", "750",
	"FOREIGN_POLL", "100",
	// Older releases make tokens of this length, and do not see our queues.
	"OLD_TOKEN_BYTES", "26",
	"END_OF_TIME", "'"+decimal(leastAddressNumber-1)+"'",
	"DUE_PAGE", strconv.Itoa(duePage),
	"PUT_OFF", millis(putOff),
	"MAX_REPLY_BYTES", strconv.Itoa(maxExchangeBytes),
	"RESERVED_BYTES", strconv.Itoa(len(backend.ReservedPrefix)),
)

// program is a Lua script that the server caches. Keys, tokens and metadata reach it
// only as arguments. Each of its parts may use those before it.
type program struct{ source, digest string }

var (
	// mainProgram runs every operation but a waiting client's heartbeat.
	// Redis defines a script's functions anew for every call, so it goes by stages: one free
	// lock, the short cuts for many, those for a contended one, and only then the full operations.
	mainProgram = newProgram(lua("base", "lone", "common", "delay", "eviction") +
		"local function defineWaiting(onlyShortCuts)\n" + lua("wake") +
		"if onlyShortCuts then\n" + lua("routine", "contended") + "end\n" +
		lua("encode", "server", "holders", "partition", "queue", "handoff", "run", "acquire", "lease") +
		onDemand("sets", "clock") + onDemand("limits") + onDemand("once") + onDemand("convert") + onDemand("inspect") +
		"return run, partition\nend\n" +
		lua("shortcuts", "batch"))

	heartbeatProgram = newProgram(lua("base", "routine", "heartbeat") +
		"if not reply then\n" + lua("encode", "partition", "mail") + "end\n" +
		lua("due"))
)

func newProgram(source string) *program {
	sum := sha1.Sum([]byte(source))
	return &program{source: source, digest: hex.EncodeToString(sum[:])}
}

// call starts the arguments of a call, which has room for size in all.
func (p *program) call(withSource bool, size int) []string {
	if withSource {
		return append(make([]string, 0, size), "EVAL", p.source)
	}
	return append(make([]string, 0, size), "EVALSHA", p.digest)
}

// onDemand wraps a part, after those that only it needs, so that only the calls that
// use it pay for defining it.
func onDemand(part string, needs ...string) string {
	return "function onDemand." + part + "()\n" + lua(needs...) + lua(part) + "end\n"
}

func lua(parts ...string) string {
	var source strings.Builder
	for _, part := range parts {
		text, err := luaFiles.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err)
		}
		source.WriteString(luaConstants.Replace(string(text)))
	}
	return source.String()
}
