-- The operations in full. Each gets the index and the number of its keys, and
-- the same of its arguments, and returns one line of the reply.
-- request.go builds the operations, and reply.go reads the lines.

local TOMBSTONE_MS = '30000'
local FOREIGN_POLL_MS = 100 -- another library's release wakes nobody

local function escape(text)
  return (string.gsub(text, '[%% \n]', { ['%'] = '%25', [' '] = '%20', ['\n'] = '%0A' }))
end

local function describe(holder)
  return holder.fence .. ' ' .. digits(holder.ttl) .. ' ' .. escape(holder.metadata)
end

-- busy tells the caller how many wait ahead of it (-1 without a place), how
-- soon the key may be its own without a wake-up (-1 if not), and who holds it.
local function busy(lock, ahead, unfinished)
  local holder = list(lock, 1)[1] or { fence = '0', ttl = lock.ttl or 0, metadata = '' }
  local soon = -1
  if unfinished then
    soon = 1
  elseif ahead == 0 and holder.ttl >= 0 then
    soon = holder.ttl + 1
  end
  if ahead == 0 and lock.mode == FOREIGN and (soon < 0 or soon > FOREIGN_POLL_MS) then
    soon = FOREIGN_POLL_MS
  end
  return 'B ' .. digits(ahead) .. ' ' .. digits(soon) .. ' ' .. describe(holder)
end

local function bury(tombstone)
  call('DEL', tombstone) -- a first write that a full server accepts
  call('SET', tombstone, '1', 'PX', TOMBSTONE_MS)
end

local operations = {}

-- Keys: lock, queue, tombstone, and the record of Once if it is asked for.
-- Arguments: token, "TTL MODE MINFENCE ATTEMPT ADDRESS:METADATA".
function operations.acquire(k, keys, a)
  local ttl, mode, floor, attempt, address, metadata = string.match(ARGV[a + 1], '^(%d+) (%S+) (%d+) (%d+) (%w*):(.*)')
  local w = {
    token = ARGV[a], ttl = tonumber(ttl), metadata = metadata,
    mode = tonumber(mode), attempt = attempt, address = address, once = keys == 4,
  }
  floor = tonumber(floor)
  local lock, queue = load(KEYS[k]), openQueue(KEYS[k + 1])
  if call('EXISTS', KEYS[k + 2]) == 1 then
    return busy(lock, -1)
  end

  local holder = find(lock, w.token)
  if holder and holder.state == LINGERING then
    return busy(lock, -1)
  end
  if w.once and call('EXISTS', KEYS[k + 3]) == 1 then
    leave(queue, w.token)
    if holder then
      drop(lock, holder)
    end
    advance(lock, queue, true)
    return 'D'
  end

  local unfinished = advance(lock, queue, false, w.token)
  holder = holder or find(lock, w.token)
  if holder then
    -- This writes even if nothing changes, because WAIT covers only the writes
    -- of its own connection.
    holder.ttl = holder.state == CLAIMED and w.ttl or math.max(holder.ttl, w.ttl)
    holder.state = HELD
    if floor > tonumber(holder.fence) then
      local next = nextFence(floor) -- in a set, each holder needs a fence of its own
      holder.fence = lock.mode == EXCLUSIVE and digits(floor) or next
    end
    update(lock, holder)
    return holder.fence
  elseif not queue.first and admits(lock, w.mode) then
    holder = { state = HELD, token = w.token, fence = nextFence(floor), metadata = w.metadata, ttl = w.ttl }
    put(lock, w.mode, holder)
    return holder.fence
  elseif w.mode > 0 and lock.mode and lock.mode > 0 and lock.mode ~= w.mode then
    return 'P ' .. digits(lock.mode)
  end
  return busy(lock, attempt == '0' and -1 or join(queue, w), unfinished)
end

-- Keys: lock. Arguments: token, TTL, fence or nothing.
function operations.extend(k, _, a)
  local lock = load(KEYS[k])
  local holder = find(lock, ARGV[a])
  if not holder or holder.state ~= HELD or ARGV[a + 2] ~= '' and ARGV[a + 2] ~= holder.fence then
    return 'L'
  end
  holder.ttl = math.max(holder.ttl, tonumber(ARGV[a + 1]))
  update(lock, holder)
  return 'K'
end

-- Keys: lock; queue, unless the slot is migrating; tombstone, if one is to be
-- left; and the record of Once, if it is to be written.
-- Arguments: token; and, optionally, time to linger and time to remember.
function operations.release(k, keys, a, args)
  local token, linger, remember = ARGV[a], 0, '0'
  if args > 1 then
    linger, remember = tonumber(ARGV[a + 1]), ARGV[a + 2]
  end
  local record = remember ~= '0' and KEYS[k + keys - 1]
  if keys == (record and 4 or 3) then
    bury(KEYS[k + 2])
  end
  local lock, queue = load(KEYS[k]), keys > 1 and openQueue(KEYS[k + 1]) or {}
  local holder, first = find(lock, token), queue.first and queue.first.token

  if not holder then
    leave(queue, token)
  elseif holder.state ~= LINGERING and linger > 0 then
    holder.state, holder.ttl = LINGERING, linger
    update(lock, holder)
  elseif holder.state ~= LINGERING then
    drop(lock, holder)
  end

  local released = holder ~= nil
  if record and holder then
    call('DEL', record)
    call('SET', record, token, 'PX', remember)
  elseif record and call('GET', record) == token then
    released = true
    call('PEXPIRE', record, remember) -- a write for WAIT to cover
  end

  local unfinished = advance(lock, queue, record and released)
  -- The first waiter has timed its next request by what it last saw.
  if queue.first and (unfinished or linger > 0 or not holder and queue.first.token ~= first) then
    wake(queue.first, '0')
  end
  return released and 'K' or 'L'
end

-- handOff follows the quick release in batch.lua. The key need not be free: the
-- batch may have two copies of one release. Keys: lock, queue.
function operations.handOff(k)
  advance(load(KEYS[k]), openQueue(KEYS[k + 1]))
end

-- Keys: tombstone.
function operations.bury(k)
  bury(KEYS[k])
  return 'K'
end

-- Keys: lock, the old token's tombstone, the new token's.
-- Arguments: old token, new token, TTL, metadata or nothing.
function operations.transfer(k, _, a)
  local lock, ttl = load(KEYS[k]), tonumber(ARGV[a + 2])
  local resent = find(lock, ARGV[a + 1])
  local holder = resent or find(lock, ARGV[a])
  if not holder or holder.state ~= HELD or call('EXISTS', KEYS[k + 2]) == 1 then
    return 'L'
  end
  local old = holder.token
  holder.token, holder.ttl = ARGV[a + 1], resent and math.max(holder.ttl, ttl) or ttl
  if ARGV[a + 3] ~= '' then
    holder.metadata = ARGV[a + 3]
  end
  update(lock, holder, old)
  bury(KEYS[k + 1])
  return holder.fence
end

-- digest identifies a foreign key without showing its value, which may be a token.
local function digest(lock)
  return lock.mode ~= FOREIGN and '-' or lock.value and redis.sha1hex(lock.value) or escape(lock.type)
end

-- Keys: lock, queue.
function operations.inspect(k)
  local lock = load(KEYS[k])
  local waiters = math.floor(call('ZCARD', KEYS[k + 1]) / 2)
  local line = { 'S', lock.mode and digits(lock.mode) or '-', digits(lock.ttl or 0), digits(waiters), digest(lock) }
  for _, holder in ipairs(list(lock, -1)) do
    line[#line + 1] = describe(holder)
  end
  return table.concat(line, ' ')
end

-- Keys: lock, queue. Arguments: what inspect saw, which is the holders' fences,
-- or "DIGEST/TTL" for a foreign key.
function operations.evict(k, _, a)
  local lock, seen = load(KEYS[k]), ARGV[a]
  local wanted, ttl = string.match(seen, '^(.+)/(%d+)$')
  if wanted then
    -- A successor may have the same value, but it has more time left.
    if lock.mode == FOREIGN and digest(lock) == wanted and lock.ttl >= 0 and lock.ttl <= tonumber(ttl) then
      free(lock)
    end
  else
    local fences = {}
    for fence in string.gmatch(seen, '%d+') do
      fences[fence] = true
    end
    for _, holder in ipairs(list(lock, -1)) do
      if fences[holder.fence] then
        drop(lock, holder)
      end
    end
  end
  advance(lock, openQueue(KEYS[k + 1]))
  return 'K'
end

return operations
