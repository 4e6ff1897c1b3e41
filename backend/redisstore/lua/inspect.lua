-- Inspecting, listing, watching and breaking locks, and reading or deleting records of Once.

local STATE, WAITERS, NAMES = 'S', 'W', 'N'
local DATA = 'data' -- in place of the digest of a key that is not to be broken
local MAX_FOREIGN_LOCK_BYTES = 1024
local PEEK_BYTES = 8192 -- more than a record with all its metadata
local PAGE = 200 -- holders or waiters

-- peek is GET for a value that may be somebody's large one. A user who may not
-- call GETRANGE gets it whole.
local function peek(key)
  local checked, allowed = pcall(redis.acl_check_cmd, 'GETRANGE', key, '0', '0')
  local start = (allowed or not checked) and try('GETRANGE', key, '0', PEEK_BYTES - 1)
  return type(start) == 'string' and (#start < PEEK_BYTES or not parseRecord(start)) and start
end

-- digest identifies another library's lock without showing its value, which may
-- be a token.
local function digest(lock)
  if lock.mode ~= FOREIGN then
    return '-'
  end
  return lock.value and #lock.value <= MAX_FOREIGN_LOCK_BYTES and lock.ttl >= 0 and redis.sha1hex(lock.value) or DATA
end

-- describePage adds a set's holders to line, from the score at cursor towards
-- the oldest. It returns the cursor of the next page, which repeats a holder.
local function describePage(lock, cursor, line)
  local rows = call('ZRANGEBYSCORE', lock.key, cursor, '(0', 'WITHSCORES', 'LIMIT', '0', 2 * PAGE)
  for i = 1, #rows, 2 do
    local holder = sets.standing(lock, parseRecord(rows[i], rows[i + 1] == rows[i - 1] and rows[i - 2] or nil))
    if holder then
      line[#line + 1] = describe(holder)
    end
  end
  steps = steps - #rows / 4
  local last = rows[4 * PAGE]
  return not last and '-' or last == rows[2] and '(' .. last or last
end

-- Keys: lock, queue, record of Once. Arguments: cursor or nothing.
function operations.inspect(k, _, a)
  local lock = load(KEYS[k], peek)
  if lock.now and steps <= 0 then
    return AGAIN
  end
  local waiters = try('ZCOUNT', KEYS[k + 1], '(0', '+inf') -- a damaged queue must not keep Break away
  local record = call('GET', KEYS[k + 2])
  local line = {
    STATE, '-', lock.mode and digits(lock.mode) or '-', digits(lock.ttl or 0), digits(type(waiters) == 'number' and waiters or 0),
    digest(lock), record and digits(max(call('PTTL', KEYS[k + 2]), 1)) or '0', record and redis.sha1hex(record) or '-',
  }
  if lock.now then
    line[2] = describePage(lock, ARGV[a] ~= '' and ARGV[a] or digits(1 - 2 ^ 53), line)
  elseif lock.holder then
    line[#line + 1] = describe(lock.holder)
  end
  return table.concat(line, ' ')
end

-- Keys: queue. Arguments: the number to go on after, and how many to describe.
function operations.waiters(k, _, a)
  if steps <= 0 then
    return AGAIN
  end
  local limit, line = min(tonumber(ARGV[a + 1]), PAGE), { WAITERS, '-' }
  local rows = call('ZRANGEBYSCORE', KEYS[k], '(' .. ARGV[a], '+inf', 'WITHSCORES', 'LIMIT', '0', limit)
  for i = 1, #rows, 2 do
    local w = parseEntry(rows[i])
    if w.token then
      partition.open()
      line[#line + 1] = format('%.0f %d %.0f ', w.mode, w.weight, max(partition.now - w.joined, 0)) .. text(w.metadata)
    end
  end
  steps, line[2] = steps - #rows / 2, rows[2 * limit] or '-'
  return table.concat(line, ' ')
end

local function withFence(lock, fence)
  if lock.now then
    return sets.withFence(lock, fence)
  end
  return lock.holder and lock.holder.fence == fence and lock.holder or nil
end

-- openToBreak is open, but starts afresh with a queue that is damaged.
local function openToBreak(k)
  local opened, queue = pcall(queues.open, KEYS[k + 1])
  if not opened or not queue.marks.key and not queue.marks.watch then
    call('DEL', KEYS[k + 1])
  end
  return open(k, peek)
end

-- Keys: lock, queue. Arguments: some of what inspect saw, which is the holders'
-- fences, or "DIGEST/TTL" for a foreign key; and the notice, or nothing.
function operations.evict(k, _, a)
  if steps <= 0 then
    return AGAIN
  end
  local lock, queue = openToBreak(k)
  local wanted, ttl = match(ARGV[a], '^(%x+)/(%d+)$')
  -- A successor may have the same value, but it has more time left.
  if wanted and digest(lock) == wanted and lock.ttl <= tonumber(ttl) then
    holders.clear(lock)
  end
  for fence in string.gmatch(wanted and '' or ARGV[a], '%d+') do
    local holder = withFence(lock, fence)
    if holder and steps <= 0 then
      return AGAIN
    elseif holder then
      holders.drop(lock, holder)
      steps = steps - 1
    end
  end
  if lock.now and not sets.soonest(lock) then
    holders.clear(lock) -- what is left is no part of any lease
  end
  handOff(lock, queue)
  if ARGV[a + 1] ~= '' then
    publish('broken', ARGV[a + 1])
  end
  return OK
end

-- Keys: lock, queue. Arguments: fence, notice.
function operations.evictOne(k, _, a)
  local lock, queue = openToBreak(k)
  local holder = withFence(lock, ARGV[a])
  if not holder then
    return lost(lock.key)
  end
  holders.drop(lock, holder)
  publish('broken', ARGV[a + 1])
  handOff(lock, queue)
  return OK
end

-- Keys: those of the record of Once. Arguments: the record's digest, from inspect.
function operations.forget(k, _, a)
  assertMaster(KEYS[k + 2])
  local record = call('GET', KEYS[k])
  if record and redis.sha1hex(record) == ARGV[a] then
    call('DEL', KEYS[k], KEYS[k + 1], KEYS[k + 2])
  end
  return OK
end

-- Keys: the record of Once, and its value.
function operations.result(k)
  need('once')
  return once.result(k)
end

-- A watched lock has a queue, even with no waiters. That takes it off the short
-- cuts, so the locks that nobody watches need not look for watchers.
-- Keys: queue. Arguments: the name to publish, and for how long.
function operations.watch(k, _, a)
  local queue = queues.open(KEYS[k])
  partition.open()
  assertMaster(queue.key)
  queues.mark(queue, 'watch', digits(partition.now + ARGV[a + 1]) .. ':' .. ARGV[a])
  if call('PTTL', queue.key) < tonumber(ARGV[a + 1]) then
    call('PEXPIRE', queue.key, ARGV[a + 1])
  end
  return OK
end

-- scan touches no key. Its one key routes it, and shows what the client's hooks
-- put before keys.
-- Keys: any. Arguments: that key as the store named it, cursor, pattern, count.
function operations.scan(k, _, a)
  local added = sub(KEYS[k], 1, -#ARGV[a] - 1)
  if added .. ARGV[a] ~= KEYS[k] then
    return NAMES .. ' -'
  end
  local pattern = string.gsub(added, '[%*%?%[%]\\]', '\\%0') .. ARGV[a + 2]
  local page = call('SCAN', ARGV[a + 1], 'MATCH', pattern, 'COUNT', ARGV[a + 3])
  local names, line = page[2], NAMES .. ' ' .. page[1]
  for i, name in ipairs(names) do
    names[i] = text(sub(name, #added + 1))
  end
  -- COUNT is only a hint, and miniredis cannot join more than about 2,500 strings.
  for i = 1, #names, 1000 do
    line = line .. ' ' .. table.concat(names, ' ', i, min(i + 999, #names))
  end
  return line
end
