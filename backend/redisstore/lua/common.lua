-- What every part of the script needs. script.go joins the parts, and
-- docs/protocol.md describes the keys and values.
--
-- ARGV[1]  the namespace, for the names of channels
-- ARGV[2]  the client's clock in microseconds; empty if no operation can need
--          a fence, and otherwise KEYS[1] is the fence counter
--
-- There is no "#!lua" line. Redis 6.2 rejects it, and without it a full server
-- refuses a script only if its first write needs memory.

local call, try, format, sub = redis.call, redis.pcall, string.format, string.sub
local KEYS, ARGV = KEYS, ARGV

-- Lua's own conversion keeps only 14 digits.
local function digits(n)
  return format('%.0f', n)
end

local fence, fenceText -- the last one issued; batch.lua stores it in the counter

-- The counter covers a clock that steps back, and the clock covers lost data.
local function nextFence(floor)
  if not fence then
    local time = try('TIME')
    local now = time[1] and time[1] * 1000000 + time[2] or tonumber(ARGV[2])
    local counter = tonumber(call('GET', KEYS[1]) or 0) or 0
    fence = counter >= now and counter or now - 1
  end
  local next = floor and floor > fence and floor or fence + 1
  if next >= 2 ^ 53 then
    error('the fence counter has reached 2^53', 0)
  end
  fence, fenceText = next, digits(next)
  return fenceText
end
