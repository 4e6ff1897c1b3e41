-- What every part of the main script needs. docs/protocol.md describes the keys and values.
--
-- ARGV[1]  the namespace, for the names of channels
-- ARGV[2]  the client's clock in microseconds; empty if no operation can need
--          a fence, and otherwise KEYS[1] is the fence counter
-- ARGV[3]  the plan; see batch.lua
-- ARGV[4]  what the client knows of servers; see delay.lua
--
-- If an operation may touch a queue, the last key and argument are those of partition.lua.

-- The replies of one word. reply.go reads them, and the longer ones.
local OK, LOST = 'K', 'L'
local AGAIN = 'A' -- there is more to do than one script should

local memoryFull = false -- set by shortcuts.lua
local replyBytes = 0 -- so far
local unfinished -- the set of operations, by number, that have left a hand-off unfinished

-- serverMicros returns nil where scripts may not call TIME.
local function serverMicros()
  local time = timeDenied and {} or try('TIME')
  return time[1] and time[1] * 1000000 + time[2]
end

local fence, fenceText -- the last one issued; batch.lua stores it in the counter

-- The counter covers a clock that steps back, and the clock covers lost data.
local function lastFence()
  if not fence then
    local now = serverMicros() or tonumber(ARGV[2])
    local counter = tonumber(call('GET', KEYS[1]) or 0) or 0
    fence = counter >= now and counter or now - 1
  end
  return fence
end

local function nextFence(floor)
  local next = lastFence() + 1
  if floor and floor > next then
    next = floor
  end
  if next >= 2 ^ 53 then
    error('the fence counter has reached 2^53', 0)
  end
  -- Lua's own conversion keeps only 14 digits, and "%d" only 32 bits on some servers.
  local low = next % 1e8
  fence, fenceText = next, next < 1e8 and format('%d', next) or format('%d%08d', (next - low) / 1e8, low)
  return fenceText
end
