-- The queue of a lock: one sorted set for waiters of every mode.
--
--   "clock"            minus the time at which the set expires
--   "watch"            0, while somebody watches the lock
--   "watch:ENDS:NAME"  the same
--   "#" .. token       the waiter's number, which leads to its entry
--   the entry          the waiter's number
--
-- An entry is "@TOKEN:ENDS:MODE:STATE:ONCE:ATTEMPT:ADDRESS:METADATA". For a
-- weighted or resizable waiter, MODE has a leading 0, and "WEIGHT:RESIZABLE:"
-- comes before the metadata. In order of rank the set thus reads: the clock,
-- perhaps two members for watchers, and then two for each waiter.
--
-- A place lapses PLACE_MS after its waiter's last request, but keeps its number
-- for as long as it is in nobody's way. The set lasts QUEUE_MS, so that a pause
-- of the server does not cost it its order.

local QUEUE_MS = 120000
local QUEUE_SLACK_MS = 1000 -- by which its expiry may fall short of that

local queues = {}

local function parseEntry(entry, number)
  if not entry then
    return nil
  end
  local _, last, token, ends, mode, state, once, attempt, address =
    find(entry, '^@(%w+):(%-?%d+):(%-?%d+):([hc]):([01]):(%d+):(%w*):')
  if not last then
    return { number = number } -- not an entry, so it is dropped
  end
  local w = {
    number = number, token = token, ends = tonumber(ends), mode = tonumber(mode), state = state,
    once = once == '1', attempt = attempt, address = address, weight = 1,
  }
  if find(mode, '^0%d') then
    local _, termsEnd, weight, resizable = find(entry, '^(%d+):([01]):', last + 1)
    last, w.weight, w.resizable = termsEnd or last, tonumber(weight or 1), resizable == '1'
  end
  w.metadata = sub(entry, last + 1)
  return w
end

local function formatEntry(w, ends)
  local mode, terms = digits(w.mode), ''
  if w.weight > 1 or w.resizable then
    mode, terms = '0' .. mode, format('%d:%d:', w.weight, w.resizable and 1 or 0)
  end
  -- A claim is no lease if it would outlast the TTL, if the first release may have
  -- made it without knowing the terms, or if it may come from a client whose lock
  -- delay is shorter than the waiter's.
  local state = (w.ttl < PLACE_MS or terms ~= '' or not mayGrant()) and CLAIMED or HELD
  return table.concat({ '@' .. w.token, digits(ends), mode, state, w.once and '1' or '0', w.attempt, w.address, terms }, ':')
    .. w.metadata
end

-- at returns the waiter that has so many ahead of it, or nil.
function queues.at(queue, ahead)
  local rank = digits(queue.head + 2 * ahead + 1)
  local rows = call('ZRANGE', queue.key, rank, rank, 'WITHSCORES')
  return parseEntry(rows[1], rows[2])
end

-- open reads the head of a queue. Its expiry is nil if there is no queue.
function queues.open(key)
  local rows = call('ZRANGE', key, '0', '2', 'WITHSCORES')
  local queue = { key = key, now = 0, head = 1, leftover = rows[1] ~= nil }
  if rows[1] ~= 'clock' then
    return queue
  end
  queue.expiry = -tonumber(rows[2])
  queue.now = clock.read(key, queue.expiry)
  -- Only a step of the server's clock takes ours back to before the expiry was set.
  local earliest = max(queue.expiry - QUEUE_MS, 0)
  if queue.now < earliest then
    queue.now = earliest
    clock.set(key, queue.expiry, earliest)
  end
  if rows[3] == 'watch' then
    local ends, name = match(rows[5] or '', '^watch:(%d+):(.*)')
    queue.head, queue.watch = 3, { ends = tonumber(ends or 0), name = name }
    queue.first = queues.at(queue, 0)
  else
    queue.first = parseEntry(rows[5], rows[6])
  end
  return queue
end

function queues.length(queue)
  return queue.first and math.floor((call('ZCARD', queue.key) - queue.head) / 2) or 0
end

-- isSilent reports whether no waiter has asked for about as long as a place lasts.
function queues.isSilent(queue)
  return queue.now > queue.expiry - QUEUE_MS + PLACE_MS
end

local function delete(queue)
  call('DEL', queue.key)
  queue.now, queue.head, queue.expiry, queue.leftover = 0, 1, nil, nil
end

-- prolong must come before a member is added.
local function prolong(queue)
  if queue.leftover and not queue.first and not queue.watch then
    delete(queue)
  end
  local old, new = queue.expiry, queue.now + QUEUE_MS
  if old and old >= new - QUEUE_SLACK_MS then
    return
  end
  call('ZADD', queue.key, digits(-new), 'clock')
  if old then
    clock.move(queue.key, old, new)
  else
    clock.set(queue.key, new, queue.now)
  end
  queue.expiry = new
end

function queues.remove(queue, number)
  call('ZREMRANGEBYSCORE', queue.key, number, number)
  queue.first = queues.at(queue, 0)
  if not queue.first and not queue.watch then
    delete(queue)
  end
end

function queues.leave(queue, token)
  local number = queue.first and call('ZSCORE', queue.key, '#' .. token)
  if number then
    queues.remove(queue, number)
  end
end

-- join takes a place, keeps one or revives one. It returns the place's number,
-- and how many are ahead; or nil, if a new place is needed and w has no metadata.
function queues.join(queue, w)
  local number = queue.first and call('ZSCORE', queue.key, '#' .. w.token)
  if number then
    w.metadata = w.metadata or parseEntry(call('ZRANGEBYSCORE', queue.key, number, number)[2] or '').metadata
  end
  if not w.metadata then
    return nil
  elseif number then
    assertMaster(queue.key) -- a full server keeps the places that it has
    prolong(queue)
    call('ZREMRANGEBYSCORE', queue.key, number, number)
  else
    assertMemory()
    number = queue.first and digits(lastEnd(queue.key) + 1) or '1'
    prolong(queue)
  end
  call('ZADD', queue.key, number, '#' .. w.token, number, formatEntry(w, queue.now + PLACE_MS))
  return tonumber(number), (call('ZRANK', queue.key, '#' .. w.token) - queue.head) / 2
end

-- announce tells a lock's watchers of a change, or finds that they have gone.
function queues.announce(queue)
  if not queue.watch then
    return
  elseif queue.watch.ends > queue.now then
    publish('watch:' .. queue.watch.name, queue.watch.name)
  elseif call('ZREMRANGEBYSCORE', queue.key, '0', '0') > 0 and call('ZCARD', queue.key) == 1 then
    delete(queue)
  end
end
