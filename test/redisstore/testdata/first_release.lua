-- The script of the first release, a376571, without its comments. Tests run it beside the present one. Never edit it.
local PLACE_MS = 3000
local call, try, format, sub = redis.call, redis.pcall, string.format, string.sub
local KEYS, ARGV = KEYS, ARGV
local function digits(n)
  return format('%.0f', n)
end
local fence, fenceText -- the last one issued; batch.lua stores it in the counter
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
local function defineOperations()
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
local function member(lock, token, ends)
  local score = call('ZSCORE', lock.key, 'f' .. token)
  local pair = score and call('ZRANGEBYSCORE', lock.key, score, score)
  local record = pair and pair[#pair] or ''
  return parseRecord(record, ends - lock.now), record
end
local function find(lock, token)
  if not lock.now then
    return lock.holder and lock.holder.token == token and lock.holder or nil
  end
  local ends = tonumber(call('ZSCORE', lock.key, 't' .. token) or 0)
  return ends > lock.now and member(lock, token, ends) or nil
end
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
local STEPS = 256 -- waiters that one operation may move, to keep scripts short
local function parseEntry(entry, number)
  if not entry then
    return nil
  end
  local _, last, token, ends, mode, state, once, attempt, address =
    string.find(entry, '^@(%w+):(%d+):(%-?%d+):([hc]):([01]):(%d+):(%w*):')
  if not last then
    return { number = number, ends = 0 } -- not an entry, so it is dropped
  end
  return {
    number = number, token = token, ends = tonumber(ends), mode = tonumber(mode), state = state,
    once = once == '1', attempt = attempt, address = address, metadata = sub(entry, last + 1),
  }
end
local function openQueue(key)
  local rows = call('ZRANGE', key, 0, 2, 'WITHSCORES')
  if rows[1] ~= 'clock' then
    return { key = key, now = 0, ends = 0 }
  end
  local ends = -tonumber(rows[2])
  return { key = key, ends = ends, now = ends - call('PTTL', key), first = parseEntry(rows[5], rows[6]) }
end
local function remove(queue, number)
  call('ZREMRANGEBYSCORE', queue.key, number, number)
  local rows = call('ZRANGE', queue.key, 2, 2, 'WITHSCORES')
  queue.first = parseEntry(rows[1], rows[2])
  if not queue.first then
    call('DEL', queue.key)
    queue.now, queue.ends = 0, 0
  end
end
local function leave(queue, token)
  local number = queue.first and call('ZSCORE', queue.key, '#' .. token)
  if number then
    remove(queue, number)
  end
end
local function join(queue, w)
  local number = queue.first and call('ZSCORE', queue.key, '#' .. w.token)
  if number then
    call('ZREMRANGEBYSCORE', queue.key, number, number)
  else
    number = queue.first and digits(tonumber(call('ZRANGE', queue.key, -1, -1, 'WITHSCORES')[2]) + 1) or '1'
  end
  local ends = queue.now + PLACE_MS
  local entry = table.concat({
    '@' .. w.token, digits(ends), digits(w.mode), w.ttl < PLACE_MS and CLAIMED or HELD,
    w.once and '1' or '0', w.attempt, w.address, w.metadata,
  }, ':')
  call('ZADD', queue.key, number, '#' .. w.token, number, entry)
  if queue.ends < ends then
    call('ZADD', queue.key, digits(-(ends + 1000)), 'clock')
    call('PEXPIRE', queue.key, digits(PLACE_MS + 1000))
  end
  return (call('ZRANK', queue.key, '#' .. w.token) - 1) / 2
end
local function wake(w, fence)
  if w.address and w.address ~= '' then
    try('PUBLISH', ARGV[1] .. 'wake:' .. w.address, w.token .. ' ' .. w.attempt .. ' ' .. fence)
  end
end
local function advance(lock, queue, done, caller)
  for _ = 1, STEPS do
    local w = queue.first
    if not w then
      return false
    end
    local own = caller and w.token == caller
    if w.ends > queue.now or own then
      if done and w.once then
        wake(w, '0')
      elseif admits(lock, w.mode) then
        local fence = nextFence()
        put(lock, w.mode, {
          state = w.state, token = w.token, fence = fence, metadata = w.metadata,
          ttl = math.max(w.ends - queue.now, 2),
        })
        if not own then
          wake(w, w.state == HELD and not w.once and fence or '0')
        end
      else
        return false
      end
    end
    remove(queue, w.number)
  end
  return true
end
local TOMBSTONE_MS = '30000'
local FOREIGN_POLL_MS = 100 -- another library's release wakes nobody
local function escape(text)
  return (string.gsub(text, '[%% \n]', { ['%'] = '%25', [' '] = '%20', ['\n'] = '%0A' }))
end
local function describe(holder)
  return holder.fence .. ' ' .. digits(holder.ttl) .. ' ' .. escape(holder.metadata)
end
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
  if queue.first and (unfinished or linger > 0 or not holder and queue.first.token ~= first) then
    wake(queue.first, '0')
  end
  return released and 'K' or 'L'
end
function operations.handOff(k)
  advance(load(KEYS[k]), openQueue(KEYS[k + 1]))
end
function operations.bury(k)
  bury(KEYS[k])
  return 'K'
end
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
local function digest(lock)
  return lock.mode ~= FOREIGN and '-' or lock.value and redis.sha1hex(lock.value) or escape(lock.type)
end
function operations.inspect(k)
  local lock = load(KEYS[k])
  local waiters = math.floor(call('ZCARD', KEYS[k + 1]) / 2)
  local line = { 'S', lock.mode and digits(lock.mode) or '-', digits(lock.ttl or 0), digits(waiters), digest(lock) }
  for _, holder in ipairs(list(lock, -1)) do
    line[#line + 1] = describe(holder)
  end
  return table.concat(line, ' ')
end
function operations.evict(k, _, a)
  local lock, seen = load(KEYS[k]), ARGV[a]
  local wanted, ttl = string.match(seen, '^(.+)/(%d+)$')
  if wanted then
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
end
local codes, lines, byte, find = ARGV[3], {}, string.byte, string.find
local operations
local function releaseAll(first, last, k, a)
  local lastKey = k + 2 * (last - first) + 1
  local values, own, n = call('MGET', unpack(KEYS, k, lastKey)), {}, 0
  for i = 0, last - first do
    local value = values[2 * i + 1]
    if value and find(value, 'locker1:h:' .. ARGV[a + i] .. ':', 1, true) == 1 then
      n = n + 1
      own[n] = KEYS[k + 2 * i]
    else
      values[2 * i + 1] = false
    end
  end
  if n == 0 then
    return 0
  end
  call('DEL', unpack(own))
  local queued = try('EXISTS', unpack(KEYS, k, lastKey)) ~= 0
  for i = 0, last - first do
    if values[2 * i + 1] then
      lines[first + i] = 'K'
      if queued then
        operations = operations or defineOperations()
        pcall(operations.handOff, k + 2 * i) -- the waiters' timers back it
      end
    end
  end
  return n
end
local function acquireAll(first, last, k, a)
  local allFree = call('EXISTS', unpack(KEYS, k, k + 3 * (last - first) + 2)) == 0
  local n, fence, terms, ttl, tail = 0
  for i = first, last do
    if allFree or first < last and call('EXISTS', KEYS[k], KEYS[k + 1], KEYS[k + 2]) == 0 then
      fence = fence or nextFence()
      if terms ~= ARGV[a + 1] then
        terms = ARGV[a + 1]
        ttl, tail = string.match(terms, '^(%d+)[^:]*(.*)')
        tail = ':' .. fence .. tail
      end
      if call('SET', KEYS[k], 'locker1:h:' .. ARGV[a] .. tail, 'PX', ttl, 'NX') then
        lines[i], n = fence, n + 1
      end
    end
    k, a = k + 3, a + 2
  end
  return n
end
local function extendAll(first, last, k, a)
  local values, n = call('MGET', unpack(KEYS, k, k + last - first)), 0
  for i = first, last do
    local value, ttl = values[i - first + 1], ARGV[a + 1]
    if value and find(value, 'locker1:h:' .. ARGV[a] .. ':' .. ARGV[a + 2] .. ':', 1, true) == 1
      and call('PTTL', KEYS[k]) <= tonumber(ttl) then
      call('PEXPIRE', KEYS[k], ttl)
      lines[i], n = 'K', n + 1
    end
    k, a = k + 1, a + 3
  end
  return n
end
local count, firstKey, firstArg = #codes / 3, ARGV[2] == '' and 1 or 2, 4
local first, k, a, settled = 1, firstKey, firstArg, 0
while first <= count do
  local letter, keys, args = byte(codes, 3 * first - 2, 3 * first)
  local shortCut = letter == 114 and releaseAll or letter == 97 and acquireAll or letter == 101 and extendAll -- r, a, e
  if not shortCut then
    break
  end
  local next = first + 1
  while next <= count and byte(codes, 3 * next - 2) == letter do
    next = next + 1
  end
  local ok, n = pcall(shortCut, first, next - 1, k, a)
  settled = settled + (ok and n or 0)
  k, a = k + (keys - 48) * (next - first), a + (args - 48) * (next - first)
  first = next
end
if settled < count then
  operations = operations or defineOperations()
  local names = { A = 'acquire', R = 'release', B = 'bury', E = 'extend', T = 'transfer', I = 'inspect', X = 'evict' }
  local READONLY = "READONLY You can't write against a read only replica."
  local i, k, a = 1, firstKey, firstArg
  for letter, keys, args in string.gmatch(string.upper(codes), '(%a)(%d)(%d)') do
    if not lines[i] then
      local ok, line = pcall(operations[names[letter]], k, tonumber(keys), a, tonumber(args))
      lines[i] = ok and line or 'E ' .. string.gsub(type(line) == 'table' and line.err or tostring(line), '\n', ' ')
      if not ok and find(lines[i], READONLY, 1, true) then
        return { err = READONLY }
      end
    end
    i, k, a = i + 1, k + keys, a + args
  end
end
if fenceText then
  try('SET', KEYS[1], fenceText)
end
return count == 1 and lines[1] or table.concat(lines, '\n')
