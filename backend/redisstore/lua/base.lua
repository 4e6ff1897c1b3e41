-- The start of both the main script and the heartbeat's. script.go joins the parts,
-- and replaces names such as ADDRESS_LIFE by their values.
--
-- There is no "#!lua" line. Redis 6.2 rejects it, and without it a full server
-- refuses a script only if its first write needs memory.

local call, try = redis.call, redis.pcall
local find, format, match, sub = string.find, string.format, string.match, string.sub
local KEYS, ARGV = KEYS, ARGV
