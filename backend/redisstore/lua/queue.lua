-- The queue of a lock: one sorted set for waiters of every mode.
--
--   member             score
--   "#" .. token       minus the waiter's number; for Once, that number plus ONCE_BAND
--   "done:N"           0, while waiters for Once up to number N are yet to be dismissed
--   "key:KEY"          0, while there are waiters; the key as the user names it
--   "watch:ENDS:NAME"  0, while somebody watches the lock
--   the entry          the waiter's number, in order of arrival from 1
--
-- An entry is "@TOKEN ATTEMPT MODE WEIGHT FLAGS NUMBER ADDRESS JOINED:METADATA". NUMBER is
-- the address's, and JOINED is a time on the partition's clock. FLAGS are the state of the
-- waiter's claim, and then 1 or 0 for each of: it is resizable, it waits for Once, and its
-- client listens for wake-ups.

local ONCE_BAND = -2 ^ 50

local queues = {}

-- parseEntry returns a waiter. One that is damaged has no token, and counts as dead.
local function parseEntry(entry)
  local token, attempt, mode, weight, state, resizable, once, listens, number, address, joined, metadata =
    match(entry, '^@(%w+) (%d+) (%-?%d+) (%d+) ([hc])([01])([01])([01]) (%d+) (%w*) (%d+):(.*)')
  return {
    entry = entry, token = token, attempt = attempt, mode = token and mode + 0, weight = token and weight + 0, state = state,
    resizable = resizable == '1', once = once == '1', listens = listens == '1', number = number, address = address,
    joined = joined, metadata = metadata,
  }
end

-- flush removes from Redis the waiters that shift has passed.
function queues.flush(queue)
  if queue.passed then
    callWithAll('ZREM', queue.key, queue.passed)
    queue.passed = nil
  end
end

-- read fetches the marks and the first waiters, up to size members in all.
local function read(queue, size)
  queues.flush(queue)
  local rows, i = call('ZRANGEBYSCORE', queue.key, '0', '+inf', 'LIMIT', '0', digits(size)), 1
  for _, kind in ipairs({ 'done', 'key', 'watch' }) do
    if rows[i] and find(rows[i], kind .. ':', 1, true) == 1 then
      queue.marks[kind], i = rows[i], i + 1
    end
  end
  queue.rows, queue.at, queue.size, queue.first = rows, i, size, rows[i] and parseEntry(rows[i])
end

function queues.open(key)
  local queue = { key = key, marks = {} }
  read(queue, 4)
  return queue
end

-- name returns the user's name for the key of a queue that has waiters.
function queues.name(queue)
  return sub(queue.marks.key or '', 5)
end

-- mark replaces the mark of a kind, or removes it if there is no value.
function queues.mark(queue, kind, value)
  if queue.marks[kind] then
    call('ZREM', queue.key, queue.marks[kind])
  end
  queue.marks[kind] = value and kind .. ':' .. value
  if value then
    call('ZADD', queue.key, '0', queue.marks[kind])
  end
end

local function pass(queue, w)
  local passed = queue.passed or {}
  passed[#passed + 1] = w.entry
  passed[#passed + 1] = w.token and '#' .. w.token
  queue.passed = passed
end

-- shift takes the first waiter off the queue. A long run of them is read and removed
-- in pages, with two commands for each page.
function queues.shift(queue)
  pass(queue, queue.first)
  queue.at = queue.at + 1
  if queue.at > queue.size then
    read(queue, min(4 * queue.size, 256))
  else
    queue.first = queue.rows[queue.at] and parseEntry(queue.rows[queue.at])
  end
end

-- withIndex returns the waiter whose "#" member has this score, and its number.
local function withIndex(queue, score)
  score = tonumber(score)
  local number = digits(score < ONCE_BAND / 2 and score - ONCE_BAND or -score)
  return parseEntry(call('ZRANGEBYSCORE', queue.key, number, number)[1] or ''), number
end

local function withToken(queue, token)
  local score = queue.first and call('ZSCORE', queue.key, '#' .. token)
  if score then
    return withIndex(queue, score)
  end
end

function queues.leave(queue, token)
  local w = withToken(queue, token)
  if w then
    pass(queue, w)
    read(queue, 4)
  end
end

-- join gives a request a place, or keeps the one that it has. The place has the
-- terms of the request with the highest attempt.
function queues.join(queue, w)
  local old, number = withToken(queue, w.token)
  if not old then
    assertMemory()
    number = queue.first and digits(lastEnd(queue.key) + 1) or '1'
  elseif w.attempt - (old.attempt or 0) < 0 then
    return
  else
    call('ZREM', queue.key, old.entry) -- a first write that a full server accepts
  end
  -- The clock of a partition that was lost starts again, and so may be behind the old entry.
  local joined = digits(min((old and old.joined or partition.now) + 0, partition.now))
  w.entry = format('@%s %s %s %d %s%d%d%d %s %s %s:', w.token, w.attempt, digits(w.mode), w.weight, w.state,
    w.resizable and 1 or 0, w.once and 1 or 0, w.listens and 1 or 0, w.number, w.address, joined) .. w.metadata
  call('ZADD', queue.key, w.once and digits(number + ONCE_BAND) or '-' .. number, '#' .. w.token, number, w.entry)
  if not queue.first or queue.first.token == w.token then
    queue.first = w
  end
end

-- takeOnce removes up to limit of the waiters for Once whose numbers are at most last.
-- It returns them, and whether any are left.
function queues.takeOnce(queue, last, limit)
  local rows = call('ZRANGEBYSCORE', queue.key, '-inf', digits(last + ONCE_BAND), 'WITHSCORES', 'LIMIT', '0', digits(limit + 1))
  local taken = {}
  for i = 1, min(#rows, 2 * limit), 2 do
    local w = withIndex(queue, rows[i + 1])
    w.token = sub(rows[i], 2)
    pass(queue, w)
    taken[#taken + 1] = w
  end
  if rows[1] then
    read(queue, 4)
  end
  return taken, #rows > 2 * limit
end

-- announce tells a lock's watchers of a change, or finds that they have gone.
function queues.announce(queue)
  if not queue.marks.watch then
    return
  end
  partition.open()
  local ends, name = match(queue.marks.watch, '^watch:(%d+):(.*)')
  if ends and ends - partition.now > 0 and ends - partition.now <= ADDRESS_MEMORY then
    publish('watch:' .. name, name)
  else
    queues.mark(queue, 'watch')
  end
end
