-- The lock key: who holds it, and until when.
--
-- A holder's record is "locker1:STATE:TOKEN:FENCE:METADATA". An exclusive lock
-- is that record as a string. Holders that hold together are a sorted set:
--
--   "__locker:1"    minus the number of permits; 0 for readers
--   "f" .. token    minus the fence, which leads to the record
--   the record      minus the fence
--   "t" .. token    when the lease ends
--
-- All of it is in the one key, so that a renewal works while the slot migrates.
-- The set expires with its last lease, and that gives it a clock which needs
-- neither TIME nor the client's: now is the last end, less PTTL.

local EXCLUSIVE, SHARED, FOREIGN = 0, -1, -2 -- modes; a positive one is permits
local HELD = 'h'
local CLAIMED = 'c' -- handed to a waiter for longer than the TTL that it wants
local LINGERING = 'r' -- released, and kept for a minimum hold
local HEADER = '__locker:1' -- no member that somebody's data would have

local function parseRecord(record, ttl)
  local _, last, state, token, fence = string.find(record, '^locker1:([hcr]):(%w+):(%d+):')
  return last and { state = state, token = token, fence = fence, metadata = sub(record, last + 1), ttl = ttl }
end

local function lastEnd(key)
  return tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
end

-- load reads a lock key. Its mode is nil if the key is free.
local function load(key)
  local type = call('TYPE', key).ok
  if type == 'none' then
    return { key = key }
  end
  local lock = { key = key, mode = FOREIGN, type = type, ttl = call('PTTL', key) }
  if type == 'string' then
    lock.value = call('GET', key)
    lock.holder = parseRecord(lock.value, lock.ttl)
    lock.mode = lock.holder and EXCLUSIVE or FOREIGN
  elseif type == 'zset' and lock.ttl >= 0 then
    local header = tonumber(call('ZSCORE', key, HEADER) or 1)
    if header <= 0 then
      lock.mode = header == 0 and SHARED or -header
      lock.now = lastEnd(key) - lock.ttl
    end
  end
  return lock
end

-- member returns a token's part of a set, whether or not its lease has ended.
local function member(lock, token, ends)
  local score = call('ZSCORE', lock.key, 'f' .. token)
  local pair = score and call('ZRANGEBYSCORE', lock.key, score, score)
  local record = pair and pair[#pair] or ''
  return parseRecord(record, ends - lock.now), record
end

-- find returns the holder with this token, if its lease stands.
local function find(lock, token)
  if not lock.now then
    return lock.holder and lock.holder.token == token and lock.holder or nil
  end
  local ends = tonumber(call('ZSCORE', lock.key, 't' .. token) or 0)
  return ends > lock.now and member(lock, token, ends) or nil
end

-- list returns up to limit holders, or all for -1, in order of their ends.
local function list(lock, limit)
  if not lock.now then
    return { lock.holder }
  end
  local holders = {}
  local rows = call('ZRANGEBYSCORE', lock.key, '(' .. digits(lock.now), '+inf', 'WITHSCORES', 'LIMIT', 0, limit)
  for i = 1, #rows, 2 do
    holders[#holders + 1] = member(lock, sub(rows[i], 2), tonumber(rows[i + 1])) or nil
  end
  return holders
end

-- admits reports whether the key has room for one more holder of this mode.
local function admits(lock, mode)
  if not lock.mode then
    return true
  elseif lock.mode ~= mode or mode == EXCLUSIVE then
    return false
  end
  return mode == SHARED or call('ZCOUNT', lock.key, '(' .. digits(lock.now), '+inf') < mode
end

local function forget(lock, token)
  local _, record = member(lock, token, 0)
  call('ZREM', lock.key, 't' .. token, 'f' .. token, record)
end

local function free(lock)
  call('DEL', lock.key)
  lock.mode, lock.now, lock.holder = nil, nil, nil
end

-- tidy clears a set of the leases that have ended, and resets its expiry.
local function tidy(lock)
  local last = lastEnd(lock.key)
  if last <= lock.now then
    return free(lock)
  end
  for _, name in ipairs(call('ZRANGEBYSCORE', lock.key, '(0', digits(lock.now))) do
    forget(lock, sub(name, 2))
  end
  call('PEXPIRE', lock.key, digits(last - lock.now))
end

-- put adds a holder, or replaces the one whose token is old.
local function put(lock, mode, holder, old)
  local record = 'locker1:' .. holder.state .. ':' .. holder.token .. ':' .. holder.fence .. ':' .. holder.metadata
  lock.mode = mode
  if mode == EXCLUSIVE then
    call('SET', lock.key, record, 'PX', digits(holder.ttl))
    lock.holder = holder
    return
  end
  if old then
    forget(lock, old)
  elseif lock.now and call('ZSCORE', lock.key, 't' .. holder.token) then
    forget(lock, holder.token) -- an earlier lease of this token, which has ended
  end
  lock.now = lock.now or 0
  call('ZADD', lock.key,
    mode == SHARED and '0' or digits(-mode), HEADER,
    '-' .. holder.fence, 'f' .. holder.token,
    '-' .. holder.fence, record,
    digits(lock.now + holder.ttl), 't' .. holder.token)
  tidy(lock)
end

-- update stores a holder that find returned and the caller changed. Its first
-- write needs no memory, so it works on a full server.
local function update(lock, holder, old)
  if lock.mode == EXCLUSIVE then
    call('PEXPIRE', lock.key, digits(holder.ttl))
  end
  put(lock, lock.mode, holder, old or holder.token)
end

local function drop(lock, holder)
  if lock.mode == EXCLUSIVE then
    return free(lock)
  end
  forget(lock, holder.token)
  tidy(lock)
end
