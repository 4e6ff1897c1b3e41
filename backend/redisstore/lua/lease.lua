-- Renewing and releasing a lease, and advancing a key. This follows machine/lease.go.

local TOMBSTONE_MS = '30000'

-- leaseOf returns the token's holder if it may use its lease. An empty fence
-- matches any.
local function leaseOf(lock, token, fence)
  local holder = holders.withToken(lock, token)
  return holder and holder.state == HELD and (fence == '' or fence == holder.fence) and holder or nil
end

local function bury(tombstone)
  call('DEL', tombstone) -- a first write that a full server accepts
  call('SET', tombstone, '1', 'PX', TOMBSTONE_MS)
end

-- Keys: lock. Arguments: token, TTL, fence or nothing.
function operations.extend(k, _, a)
  local lock = load(KEYS[k])
  local holder = leaseOf(lock, ARGV[a], ARGV[a + 2])
  if not holder then
    return lost(lock.key)
  elseif isTooHeavy(holder) then
    return AGAIN
  end
  holders.update(lock, holder, { ttl = max(holder.ttl, tonumber(ARGV[a + 1])) })
  return OK
end

-- Keys: lock; queue, unless the slot is migrating; tombstone, if one is to be
-- left; and those of the record of Once, if it is to be written.
-- Arguments: token; and, optionally, time to linger, time to remember, value and fingerprint.
function operations.release(k, keys, a, args)
  local token, linger, remember = ARGV[a], 0, 0
  if args > 1 then
    linger, remember = tonumber(ARGV[a + 1]), tonumber(ARGV[a + 2])
  end
  if keys == (remember > 0 and 6 or 3) then
    bury(KEYS[k + 2])
  end
  local lock, queue
  if keys > 1 then
    lock, queue = open(k)
  else
    lock, queue = load(KEYS[k]), { marks = {} }
  end
  local reclaimed = holders.reclaim(lock, token)
  local holder = holders.withToken(lock, token)

  if isTooHeavy(holder) then
    return AGAIN
  elseif not holder then
    queues.leave(queue, token)
  elseif holder.state ~= LINGERING and linger > 0 then
    holders.update(lock, holder, { state = LINGERING, ttl = linger })
    lock.changed = true
  elseif holder.state ~= LINGERING then
    holders.drop(lock, holder)
  end

  local released = holder ~= nil
  if remember > 0 then
    need('once')
  end
  -- Nobody else could take an evicted key, so its holder's work still counts as done.
  if remember > 0 and (holder or reclaimed) then
    local fingerprint = args > 4 and ARGV[a + 4] or ''
    once.record(k + keys - 3, token, remember, ARGV[a + 3], fingerprint, queue, holder and linger > 0 and holder.fence)
    released = true
  elseif remember > 0 then
    released = once.recordAgain(k + keys - 3, token, remember)
  end

  handOff(lock, queue)
  return released and OK or lost(lock.key)
end

operations.unlock = operations.release

-- heartbeat is a holder's. delay.lua has already checked the server, so all that is
-- left is to keep a replica from answering.
function operations.heartbeat()
  if not serverID or serverID == UNIDENTIFIED then
    assertMaster(KEYS[1])
  end
  return OK
end

-- freed follows the short cut of unlock. The key need not be free: the batch may
-- have two copies of one release. Keys: lock, queue.
function operations.freed(k)
  local lock, queue = open(k)
  lock.changed = true
  handOff(lock, queue)
end

-- advance is for a key that is due.
-- Keys: lock, queue. Arguments: the user's name for the key.
function operations.advance(k, _, a)
  local lock, queue = open(k)
  if not lock.holder then
    assertMaster(queue.key) -- so that a full server accepts the claims
  end
  if queue.first then
    handOff(lock, queue, true)
  else
    checkForLoss(ARGV[a])
  end
  return OK
end

operations.check = operations.advance
