-- What keeps an evicted lock taken.
--
-- A server with a volatile-* policy may evict any key that has an expiry. So there
-- the end of each lease is also kept in a sorted set that has none, at KEYS[2]:
--
--   "k" .. key    when the key's last lease ends, in milliseconds of TIME
--   "t" .. token  the same, for the holder of an exclusive lock
--
-- A key that is missing before its end was evicted, and its holders may be at work.

local endsUse = sub(ARGV[4], 2, 2)
local hasEndsKey = endsUse == 'a' or endsUse == 'u'
local endsNow = hasEndsKey and serverMicros() -- no lease may depend on a client's clock
local leaseEnds -- nil where ends are not kept

if endsNow then
  local SWEEP_LIMIT = '256' -- more than a script adds
  local now, changes = math.floor(endsNow / 1000), {} -- by member: its end, or 0
  leaseEnds = {}

  local function endOf(member)
    return changes[member] or tonumber(call('ZSCORE', KEYS[2], member) or 0)
  end

  -- left returns how much longer a key that does not exist stays taken.
  function leaseEnds.left(key)
    return math.max(endOf('k' .. key) - now, 0)
  end

  -- belongsTo reports whether it was this token's exclusive lock.
  function leaseEnds.belongsTo(key, token)
    return endOf('t' .. token) == endOf('k' .. key)
  end

  -- set notes that a key is taken for ttl, or is free if that is not positive.
  function leaseEnds.set(key, token, ttl)
    if endsUse == 'u' and tonumber(call('ZSCORE', KEYS[2], 'k' .. key) or 0) <= now then
      return -- this client's release would leave it behind
    end
    changes['k' .. key] = ttl > 0 and now + ttl or 0
    if token then
      changes['t' .. token] = changes['k' .. key]
    end
  end

  -- save writes the changes, and clears away some leases that lapsed unreleased.
  function leaseEnds.save()
    local added, removed, texts = {}, {}, {}
    for member, time in pairs(changes) do
      if time > 0 then
        texts[time] = texts[time] or format('%.0f', time) -- most leases of a batch end together
        added[#added + 1] = texts[time]
        added[#added + 1] = member
      else
        removed[#removed + 1] = member
      end
    end
    if #added > 0 then
      call('ZADD', KEYS[2], unpack(added))
      for _, member in ipairs(call('ZRANGEBYSCORE', KEYS[2], '-inf', format('%.0f', now), 'LIMIT', '0', SWEEP_LIMIT)) do
        removed[#removed + 1] = member
      end
    end
    if #removed > 0 then
      call('ZREM', KEYS[2], unpack(removed))
    end
  end
end

