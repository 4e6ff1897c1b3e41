-- Short cuts for an exclusive lock that has waiters: joining its queue, handing it on, and
-- the routine check. Each does what acquire.lua and handoff.lua would, if the lease has
-- over a heartbeat left and nothing else is unusual. Otherwise it changes nothing and
-- returns nothing.

local partitionKey = KEYS[#KEYS]
local now, head = routineClock()

-- readLease returns the time left of an exclusive lease, its token, state, fence and metadata.
local function readLease(lock)
  local value = try('GET', lock)
  if type(value) == 'string' then
    local state, token, fence, metadata = match(value, '^locker1:([hcr]):(%w+):(%d+):(.*)')
    local ttl = state and call('PTTL', lock)
    return ttl and ttl > HEARTBEAT and ttl, token, state, fence, metadata
  end
end

-- keepQueue prolongs the queue of a key that is held for ttl, and returns when it is due.
local function keepQueue(queue, ttl, token)
  local wait = math.min(ttl - HEARTBEAT, #token == OLD_TOKEN_BYTES and UNSEEN_CHECK or ROUTINE_CHECK)
  call('PEXPIRE', queue, format('%d', wait + ADDRESS_MEMORY))
  return format('%.0f', now + wait)
end

-- readQueue returns the user's name for the key and the first two entries, if the queue
-- has no other mark.
local function readQueue(queue)
  local rows = call('ZRANGEBYSCORE', queue, '0', '+inf', 'LIMIT', '0', '3')
  if rows[2] and sub(rows[1], 1, 4) == 'key:' then
    return sub(rows[1], 5), rows[2], rows[3]
  end
end

local function join(k, a, args)
  local token, queue = ARGV[a], KEYS[k + 1]
  local wanted, attempt, known, asksFirst, listens, address, number, beat, stamp, metadata =
    match(ARGV[a + 1], '^(%d+) 0 1 0 ([1-9]%d*) (%d+) ...(.)(.) (%w+) (%d+) (%d+) (%d+):(.*)')
  if not wanted then
    return
  end
  local ttl, holder, state, fence, description = readLease(KEYS[k])
  if not ttl or holder == token or call('EXISTS', KEYS[k + 2]) == 1 then
    return
  end
  local last, mark = call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2], 'key:' .. keyName(k, a, args)
  local due = 'k' .. sub(mark, 5)
  if last and (call('ZRANGEBYSCORE', queue, '0', '0')[1] ~= mark or call('ZSCORE', queue, '#' .. token))
    or not last and call('ZSCORE', partitionKey, due) then
    return
  end
  local epoch, count, old, new, heard = routineHear(now, head, address, number, beat, stamp, true)
  if not epoch then
    return
  end

  local place = format('%.0f', (tonumber(last) or 0) + 1)
  local claim = (asksFirst == '1' or wanted + 0 < ADDRESS_LIFE) and 'c' or 'h'
  local joined = sub(heard, 2) -- that score is minus the time, which is costly to format again
  call('ZADD', queue, '0', mark, '-' .. place, '#' .. token, place,
    '@' .. token .. ' ' .. attempt .. ' 0 1 ' .. claim .. '00' .. listens .. ' ' .. number .. ' ' .. address .. ' ' .. joined .. ':' .. metadata)
  call('ZREM', partitionKey, old)
  call('ZADD', partitionKey, heard, head[1], number, new, keepQueue(queue, ttl, holder), due)
  description = fence == known and '' or description
  return 'B ' .. epoch .. ' ' .. count .. ' 0 ' .. fence .. format(' %.0f 1 %s %d ', ttl, state, #description) .. description
end

-- handOn is for a key that has just been freed.
local function handOn(k)
  local lock, queue = KEYS[k], KEYS[k + 1]
  local name, first, second = readQueue(queue)
  local token, attempt, state, listens, number, address, metadata = match(first or '', '^@(%w+) (%d+) 0 1 (.)..(.) (%d+) (%w+) %d+:(.*)')
  if not token then
    return
  end
  local _, _, heard, beat = routineAddress(address, number)
  local ttl = heard and heard + ADDRESS_LIFE - now
  if not ttl or ttl <= HEARTBEAT or not mayGrant() then
    return
  end
  local fence = nextFence()
  -- NX, because the batch may have two copies of one release.
  if not call('SET', lock, 'locker1:' .. state .. ':' .. token .. ':' .. fence .. ':' .. metadata, 'PX', format('%d', ttl), 'NX') then
    return
  elseif leaseEnds then
    leaseEnds.set(lock, token, ttl)
  end
  if second then
    call('ZREM', queue, first, '#' .. token)
    call('ZADD', partitionKey, keepQueue(queue, ttl, token), 'k' .. name)
  else
    call('DEL', queue)
    call('ZREM', partitionKey, 'k' .. name)
  end
  sendWake(address, number, beat, listens == '1', token, attempt, state == 'h' and fence, name)
  return OK
end

local function check(k)
  local ttl, token = readLease(KEYS[k])
  if not ttl then
    return
  end
  local name, first = readQueue(KEYS[k + 1])
  local number, address = match(first or '', '^@%S+ %S+ %S+ %S+ %S+ (%d+) (%w+) %d+:')
  local heard = number and select(3, routineAddress(address, number))
  if heard and now - heard < ADDRESS_MEMORY then
    call('ZADD', partitionKey, keepQueue(KEYS[k + 1], ttl, token), 'k' .. name)
    return OK
  end
end

return now and { lock = join, unlock = handOn, check = check } or {}
