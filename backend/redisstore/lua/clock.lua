-- The clock of a sorted set of holders.
--
-- The set records when it expires, in milliseconds of its own. Now is that time less
-- PTTL, so no lease depends on what TIME or a client says. The clock starts at 0, and
-- steps when the server's does.

local clock = {}

function clock.read(key, expiry)
  local left = call('PTTL', key)
  return expiry - left, left
end

-- set makes the clock read now, for a set that records this expiry.
function clock.set(key, expiry, now)
  call('PEXPIRE', key, digits(max(expiry - now, 1)))
end

local function serverMillis()
  return math.floor((serverMicros() or 0) / 1000)
end

-- withinOneMilli runs action until the server's clock does not tick meanwhile.
-- It passes action that clock's time, and returns what action returns.
local function withinOneMilli(action)
  local before, result = serverMillis()
  for _ = 1, 3 do
    result = action(before)
    local after = serverMillis()
    if after == before then
      break
    end
    before = after
  end
  return result
end

-- move keeps the clock running when the recorded expiry changes.
--
-- Before Redis 7.2 time goes on during a script. A tick between PTTL and
-- PEXPIRE would be lost, and on a busy key such ticks add up until leases last
-- several times their TTL. PEXPIREAT is not among the commands that we may use.
function clock.move(key, from, to)
  local zero = withinOneMilli(function(time)
    return time - clock.read(key, from)
  end)
  withinOneMilli(function(time)
    clock.set(key, to, time - zero)
  end)
end
