-- The queue of a lock: one sorted set for waiters of every mode.
--
--   "clock"         minus the time at which the set expires; now is that time,
--                   less PTTL
--   "#" .. token    the waiter's number, which leads to its entry
--   the entry       the waiter's number
--
-- An entry is "@TOKEN:ENDS:MODE:STATE:ONCE:ATTEMPT:ADDRESS:METADATA". In order
-- of rank the set thus reads: the clock, and then two members for each waiter.
--
-- A place ends PLACE_MS after its waiter's last request, and a claim ends with
-- the place that it was granted for. So waiters that die together are all gone
-- within PLACE_MS, however many they are.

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

-- join takes a place or keeps one, and returns how many waiters are ahead.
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
  -- Setting the expiry holds the clock back a little, so it is done seldom.
  if queue.ends < ends then
    call('ZADD', queue.key, digits(-(ends + 1000)), 'clock')
    call('PEXPIRE', queue.key, digits(PLACE_MS + 1000))
  end
  return (call('ZRANK', queue.key, '#' .. w.token) - 1) / 2
end

-- wake may fail, as for a user with no channels. The waiter's timer backs it.
local function wake(w, fence)
  if w.address and w.address ~= '' then
    try('PUBLISH', ARGV[1] .. 'wake:' .. w.address, w.token .. ' ' .. w.attempt .. ' ' .. fence)
  end
end

-- advance hands the lock to the first waiters, for as long as there is room,
-- and drops those whose places have ended. If done is set, it dismisses those
-- that wait for Once. The caller, if it is a waiter itself, is alive and needs
-- no wake-up. advance returns true if it ran out of steps.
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
