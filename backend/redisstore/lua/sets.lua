-- Readers, or the holders of permits: a sorted set at the lock key.
--
--   "__locker:1"               minus the least limit on permits; 0 for readers
--   "f" .. token               minus the fence, which leads to the next two
--   "grant:FENCE:WEIGHT:LIMIT" minus the fence; absent for one permit under
--                              the header's limit
--   the record                 minus the fence
--   "t" .. token               when the lease ends
--   "t" .. token .. "." .. n   the same, for each further permit
--   "resized" and others       see limits.lua
--
-- Older releases count the "t" members against the header, and so respect every
-- weight and limit. All is in the one key, so that a renewal works while the slot
-- migrates. The set expires with its last lease.

local TIDY_LIMIT = '64' -- ended leases that one change clears away

-- withScore returns the holder that a set has at minus a fence, without its TTL.
local function withScore(lock, score)
  local members = call('ZRANGEBYSCORE', lock.key, score, score)
  return parseRecord(members[#members] or '', members[#members - 1])
end

-- standing gives a holder of a set its TTL, or returns nil if its lease has ended.
function sets.standing(lock, holder)
  local ends = holder and tonumber(call('ZSCORE', lock.key, 't' .. holder.token) or 0)
  if ends and ends > lock.now then
    holder.ttl = ends - lock.now
    return holder
  end
end

function sets.withToken(lock, token)
  local score = call('ZSCORE', lock.key, 'f' .. token)
  return score and sets.standing(lock, withScore(lock, score)) or nil
end

function sets.withFence(lock, fence)
  return sets.standing(lock, withScore(lock, '-' .. fence))
end

-- soonest returns the holder whose lease ends first. It passes over a few damaged ones.
function sets.soonest(lock)
  for _, name in ipairs(call('ZRANGEBYSCORE', lock.key, '(' .. digits(lock.now), '+inf', 'LIMIT', '0', '4')) do
    local holder = sets.withToken(lock, sub(name, 2))
    if holder then
      return holder
    end
  end
end

-- soonestEnd is holders.soonestEnd for a set. It judges by the first few holders.
function sets.soonestEnd(lock)
  local rows = call('ZRANGEBYSCORE', lock.key, '(' .. digits(lock.now), '+inf', 'WITHSCORES', 'LIMIT', '0', '8')
  local unseen = false
  for i = 1, #rows, 2 do
    unseen = unseen or #rows[i] == 1 + OLD_TOKEN_BYTES
  end
  return tonumber(rows[2] or lock.now) - lock.now, unseen
end

-- used counts a set's readers, or the permits that are taken.
function sets.used(lock)
  return call('ZCOUNT', lock.key, '(' .. digits(lock.now), '+inf')
end

-- restart brings a clock that has stepped back below 0 to 0, and every lease's
-- end with it. Below 0, ends would mingle with the set's other members.
local function restart(lock)
  assertMaster(lock.key)
  local rows, members = call('ZRANGEBYSCORE', lock.key, '(' .. digits(lock.now), '+inf', 'WITHSCORES'), {}
  for i = 1, #rows, 2 do
    if sub(rows[i], 1, 1) == 't' then
      members[#members + 1] = digits(tonumber(rows[i + 1]) - lock.now)
      members[#members + 1] = rows[i]
    end
  end
  callWithAll('ZADD', lock.key, members)
  lock.now, lock.expiry = 0, lastEnd(lock.key)
  lock.ttl = lock.expiry
  clock.set(lock.key, lock.expiry, 0)
end

function sets.load(lock)
  local header = tonumber(call('ZSCORE', lock.key, HEADER) or 1)
  if header > 0 then
    return lock
  end
  lock.mode, lock.expiry = header == 0 and SHARED or -header, lastEnd(lock.key)
  lock.now, lock.ttl = clock.read(lock.key, lock.expiry)
  if lock.now < 0 then
    restart(lock)
  end
  if lock.expiry <= lock.now then
    return { key = lock.key, leftover = true } -- it is in its last millisecond
  end
  if header < 0 and call('ZSCORE', lock.key, 'resized') then
    need('limits')
    limits.load(lock)
  end
  return lock
end

local function endNames(holder)
  local names = { 't' .. holder.token }
  for n = 2, holder.weight do
    names[n] = names[1] .. '.' .. n
  end
  steps = steps - math.ceil((holder.weight - 1) / 16)
  return names
end

-- removeRecord takes all but a token's ends out of a set. The lease goes on if it is
-- about to be stored again.
local function removeRecord(lock, token, goesOn)
  local score = call('ZSCORE', lock.key, 'f' .. token)
  if score then
    call('ZREMRANGEBYSCORE', lock.key, score, score)
  end
  if score and lock.resized and not goesOn then
    limits.forget(lock, digits(-tonumber(score)))
  end
end

-- remove takes a holder out of a set. If it is about to be stored again with those changes,
-- that moves its ends, which is half the work of removing and adding them.
function sets.remove(lock, holder, changes)
  lock.unsettled = true
  if not changes or changes.token then
    callWithAll('ZREM', lock.key, endNames(holder))
  end
  removeRecord(lock, holder.token, changes and not changes.fence)
end

function sets.store(lock, holder)
  local score, ends = '-' .. holder.fence, digits(lock.now + holder.ttl)
  local members = {
    lock.mode == SHARED and '0' or digits(-lock.mode), HEADER, score, 'f' .. holder.token, score, formatRecord(holder),
  }
  local limit = holder.limit or lock.mode
  if holder.weight > 1 or limit ~= lock.mode then
    members[7], members[8] = score, format('grant:%s:%d:%d', holder.fence, holder.weight, limit)
  end
  for _, name in ipairs(endNames(holder)) do
    members[#members + 1] = ends
    members[#members + 1] = name
  end
  callWithAll('ZADD', lock.key, members)
  lock.unsettled = true
end

-- makeRoom comes before a holder joins others that admit it in this mode.
function sets.makeRoom(lock, mode, holder)
  removeRecord(lock, holder.token) -- of an earlier lease, which has ended
  if mode ~= lock.mode then
    need('limits')
    limits.admit(lock, mode, holder.fence)
  end
end

function sets.drop(lock, holder)
  sets.remove(lock, holder)
  lock.changed = true
  if sets.used(lock) == 0 then
    holders.clear(lock)
  elseif lock.resized then
    limits.raise(lock)
  end
end

-- settle must follow the changes to a set, whose clock is wrong until then. It
-- also clears away leases that have ended.
function sets.settle(lock)
  local expiry = lastEnd(lock.key)
  if expiry <= lock.now then
    return holders.clear(lock)
  elseif not lock.expiry then
    clock.set(lock.key, expiry, lock.now)
  elseif expiry ~= lock.expiry then
    clock.move(lock.key, lock.expiry, expiry)
  end
  local ended = call('ZRANGEBYSCORE', lock.key, '(0', digits(lock.now), 'LIMIT', '0', steps > 0 and TIDY_LIMIT or '2')
  for _, name in ipairs(ended) do
    removeRecord(lock, sub(name, 2))
  end
  callWithAll('ZREM', lock.key, ended)
  steps = steps - #ended / 4
end
