-- The lock key: who holds it, and until when.
--
-- A holder's record is "locker1:STATE:TOKEN:FENCE:METADATA". An exclusive lock
-- is that record as a string. Holders that hold together are a sorted set: see
-- sets.lua.

local EXCLUSIVE, SHARED, FOREIGN = 0, -1, -2 -- modes; a positive one is permits
local HELD = 'h'
local CLAIMED = 'c' -- handed to a waiter, which must ask before it may use it
local LINGERING = 'r' -- released, and kept for a minimum hold
local HEADER = '__locker:1' -- of a set; no member that somebody's data would have

local holders = {}

local function parseRecord(record, terms)
  local _, last, state, token, fence = find(record, '^locker1:([hcr]):(%w+):(%d+):')
  if not last then
    return nil
  end
  local holder = { state = state, token = token, fence = fence, metadata = sub(record, last + 1), weight = 1 }
  local weight, limit = match(terms or '', '^grant:%d+:(%d+):(%d+)')
  if weight then
    holder.weight, holder.limit = tonumber(weight), tonumber(limit)
  end
  return holder
end

local function formatRecord(holder)
  return 'locker1:' .. holder.state .. ':' .. holder.token .. ':' .. holder.fence .. ':' .. holder.metadata
end

local function lastEnd(key)
  return tonumber(call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2])
end

-- load reads a lock key. Its mode is nil if it is free, and only a set has a now.
-- The function read, if given, stands in for GET.
function holders.load(key, read)
  local kind = call('TYPE', key).ok
  if kind == 'none' then
    local left = leaseEnds and leaseEnds.left(key) or 0
    if left == 0 then
      return { key = key }
    end
    -- It was evicted, so it stays taken, by a holder that no request can name.
    local holder = { state = HELD, token = '', fence = '0', metadata = '', weight = 1, ttl = left }
    return { key = key, mode = EXCLUSIVE, ttl = left, holder = holder, evicted = true }
  end
  local lock = { key = key, mode = FOREIGN, ttl = call('PTTL', key) }
  if kind == 'zset' and lock.ttl >= 0 then
    need('sets')
    return sets.load(lock)
  elseif kind == 'string' then
    lock.value = read and read(key) or call('GET', key)
    lock.holder = parseRecord(lock.value)
    if lock.holder then
      lock.mode, lock.holder.ttl = EXCLUSIVE, lock.ttl
    end
  end
  return lock
end

function holders.withToken(lock, token)
  if lock.now then
    return sets.withToken(lock, token)
  end
  return lock.holder and lock.holder.token == token and lock.holder or nil
end

-- contradicts reports whether a request insists on a limit other than the holders'.
function holders.contradicts(lock, w)
  return w.mode > 0 and not w.resizable and lock.mode and lock.mode > 0 and lock.mode ~= w.mode
end

-- admits reports whether the key has room for a request or a waiter.
function holders.admits(lock, w)
  if not lock.mode then
    return true
  elseif lock.mode == SHARED then
    return w.mode == SHARED
  end
  return lock.mode > 0 and w.mode > 0 and not holders.contradicts(lock, w)
    and sets.used(lock) + w.weight <= min(lock.mode, w.mode)
end

-- haveRoom reports whether some request or other would be admitted.
function holders.haveRoom(lock)
  return not lock.mode or lock.mode == SHARED or lock.mode > 0 and sets.used(lock) < lock.mode
end

-- soonestEnd returns how long the first lease to end has left, and whether the key may
-- be freed sooner by an older release, which does not see our queue. A foreign key may
-- change at any moment, so it counts as about to end, and its first waiter polls.
function holders.soonestEnd(lock)
  if lock.now then
    return sets.soonestEnd(lock)
  elseif not lock.holder then
    return FOREIGN_POLL
  end
  return lock.ttl >= 0 and lock.ttl or math.huge, #lock.holder.token == OLD_TOKEN_BYTES
end

local function store(lock, holder)
  if lock.now then
    return sets.store(lock, holder)
  end
  call('SET', lock.key, formatRecord(holder), 'PX', digits(holder.ttl))
  lock.holder, lock.ttl = holder, holder.ttl
end

function holders.clear(lock)
  call('DEL', lock.key)
  for field in pairs(lock) do
    lock[field] = field == 'key' and lock.key or nil
  end
  lock.changed = true
end

-- reclaim frees an evicted key if the token had it alone, and reports whether it did.
function holders.reclaim(lock, token)
  if lock.evicted and leaseEnds.belongsTo(lock.key, token) then
    leaseEnds.set(lock.key, token, 0)
    holders.clear(lock)
    return true
  end
end

-- add adds a holder that the key admits in this mode.
function holders.add(lock, mode, holder)
  if lock.leftover then
    holders.clear(lock)
  end
  holder.limit = mode > 0 and mode or nil
  if lock.mode then
    sets.makeRoom(lock, mode, holder)
  elseif mode ~= EXCLUSIVE then
    need('sets')
    lock.mode, lock.now = mode, 0
  else
    lock.mode = mode
  end
  store(lock, holder)
  lock.changed = true
end

-- update changes some fields of a holder. Its first write needs no memory, so it
-- works on a full server. It writes even if nothing changes, because WAIT covers
-- only the writes of its own connection.
function holders.update(lock, holder, changes)
  if lock.now then
    sets.remove(lock, holder, changes)
  else
    call('PEXPIRE', lock.key, digits(changes.ttl))
  end
  for field, value in pairs(changes) do
    holder[field] = value
  end
  store(lock, holder)
  lock.updated = true
end

function holders.drop(lock, holder)
  if lock.now then
    return sets.drop(lock, holder)
  end
  holders.clear(lock)
end
