-- The rarer operations on a lease, and the one-key scripts that stand in for others
-- while a slot migrates.

-- Keys: tombstone.
function operations.bury(k)
  bury(KEYS[k])
  return OK
end

-- makeDue brings forward the time at which a key is due, if it has waiters.
-- Keys: none, or the queue in place of the arguments.
-- Arguments: the user's name for the key, and a time or nothing for now.
function operations.makeDue(k, keys, a)
  local member = 'k' .. (keys > 0 and queues.name(queues.open(KEYS[k])) or ARGV[a])
  local due = call('ZSCORE', partition.key, member)
  if due then
    partition.open()
    assertMaster(partition.key)
    call('ZADD', partition.key, digits(min(tonumber(due), keys == 0 and tonumber(ARGV[a + 1]) or partition.now)), member)
  end
  return OK
end

-- moveEnd keeps the set of eviction.lua in step with a lease that has changed
-- without it, as while the slot migrates. It adds nothing, so it cannot undo a
-- release. It brings an end forward only for the token that had the key alone.
-- Keys: that set. Arguments: the set and the lock as the store named them, token,
-- TTL, and 1 if the lease was released.
function operations.moveEnd(k, _, a)
  local set, now = KEYS[k], serverMicros()
  local key, token = 'k' .. sub(set, 1, -#ARGV[a] - 1) .. ARGV[a + 1], 't' .. ARGV[a + 2]
  local recorded = now and call('ZSCORE', set, key)
  if recorded then
    local time = math.floor(now / 1000) + tonumber(ARGV[a + 3])
    local moves = ARGV[a + 4] == '1' and call('ZSCORE', set, token) == recorded or ARGV[a + 4] == '0' and time > tonumber(recorded)
    if moves then
      assertMaster(set)
      call('ZADD', set, 'XX', digits(time), key, digits(time), token)
    end
  end
  return OK
end

-- Keys: lock, queue, the old token's tombstone, the new token's.
-- Arguments: old token, new token, TTL, metadata or nothing.
function operations.transfer(k, _, a)
  local ttl, lock, queue = tonumber(ARGV[a + 2]), open(k)
  local resent = holders.withToken(lock, ARGV[a + 1])
  local holder = resent or holders.withToken(lock, ARGV[a])
  if not holder or holder.state ~= HELD or call('EXISTS', KEYS[k + 3]) == 1 then
    return lost(lock.key)
  end
  holders.update(lock, holder, {
    token = ARGV[a + 1], ttl = resent and max(holder.ttl, ttl) or ttl, metadata = ARGV[a + 3] ~= '' and ARGV[a + 3] or nil,
  })
  bury(KEYS[k + 2])
  lock.changed = true
  handOff(lock, queue) -- the lease may now end sooner
  return holder.fence
end

-- Keys: lock, queue, and one that does not exist. Arguments: token, fence or nothing.
function operations.downgrade(k, _, a)
  local lock, queue = open(k)
  local holder = leaseOf(lock, ARGV[a], ARGV[a + 1])
  if not holder or holder.ttl <= 0 or lock.mode > 0 then
    return lost(lock.key)
  elseif lock.mode == EXCLUSIVE then
    holders.clear(lock)
    holders.add(lock, SHARED, holder)
  else
    holders.update(lock, holder, { ttl = holder.ttl })
  end
  lock.changed = true
  handOff(lock, queue)
  return OK
end

-- Keys: lock; and queue, if watchers are to be told. Arguments: token, fence or nothing,
-- fence to adopt or nothing, and how many microseconds fences may be ahead of the clock.
function operations.reserve(k, keys, a)
  local lock, adopt = keys > 1 and open(k) or load(KEYS[k]), ARGV[a + 2]
  local holder = leaseOf(lock, ARGV[a], ARGV[a + 1]) or adopt ~= '' and leaseOf(lock, ARGV[a], adopt)
  if not holder or holder.ttl <= 0 or lock.mode ~= EXCLUSIVE then
    return lost(lock.key)
  end
  local own = max(tonumber(holder.fence), tonumber(adopt) or 0)
  lock.changed = own > tonumber(holder.fence)
  holders.update(lock, holder, { fence = digits(own), ttl = holder.ttl })
  -- A grant adds one to the counter. This does not, or repeated calls would take the
  -- counter ever further ahead of the clock.
  fence = max(lastFence(), own, (serverMicros() or tonumber(ARGV[2])) + tonumber(ARGV[a + 3]))
  fenceText = digits(fence)
  call('SET', KEYS[1], fenceText)
  return fenceText
end
