-- Asking for a lock. This follows machine/acquire.go.

local MISMATCH, BUSY = 'P ', 'B '
local HELD_BACK = 'Z ' -- before a busy answer, if only the server is in the way

-- parseRequest reads the terms that acquire.go writes.
local function parseRequest(token, terms)
  local ttl, mode, weight, floor, attempt, knownHolder, resizable, wantsValue, repair, asksFirst, listens, address, number, beat, stamp, metadata =
    match(terms, '^(%d+) (%S+) (%d+) (%d+) (%d+) (%d+) (%d)(%d)(%d)(%d)(%d) (%w*) (%d+) (%d+) (%d+):(.*)')
  return {
    token = token, ttl = ttl + 0, mode = mode + 0, weight = weight + 0, floor = floor + 0, attempt = attempt, knownHolder = knownHolder,
    resizable = resizable == '1', wantsValue = wantsValue == '1', repair = repair == '1', asksFirst = asksFirst == '1',
    listens = listens == '1', address = address, number = number, beat = beat, stamp = stamp, metadata = metadata,
  }
end

local function describe(holder, metadata)
  return format('%s %s %d %s ', holder.fence, digits(holder.ttl), holder.weight, holder.state) .. text(metadata or holder.metadata)
end

-- busy describes the holder whose lease ends first. If the request has a place, that
-- is "EPOCH STAMP RECHECK", where a RECHECK of 0 means that there is no need to ask again.
local function busy(lock, w, place)
  local holder = lock.now and sets.soonest(lock) or lock.holder
    or { state = HELD, fence = '0', ttl = lock.ttl or 0, weight = 1, metadata = '' }
  return BUSY .. (place or '0 0 0') .. ' ' .. describe(holder, holder.fence == w.knownHolder and '' or nil)
end

-- grantAgain answers a resend, or a waiter that comes for its claim. It leaves the
-- mode alone, since the lease may have been downgraded since w was sent.
local function grantAgain(lock, w, holder)
  local changes = { state = HELD, ttl = holder.state == CLAIMED and w.ttl or max(holder.ttl, w.ttl) }
  if w.floor > tonumber(holder.fence) then
    local next = nextFence(w.floor) -- in a set, each holder needs a fence of its own
    changes.fence, changes.limit = lock.mode == EXCLUSIVE and digits(w.floor) or next, w.mode > 0 and w.mode or nil
  end
  lock.changed = lock.changed or holder.state == CLAIMED or changes.fence
  holders.update(lock, holder, changes)
  return holder.fence
end

local function hear(w)
  partition.open()
  return partition.hear(w.address, w.number, w.beat, w.stamp)
end

-- enqueue answers busy, with a place in the queue. The name is the user's for the key.
local function enqueue(lock, queue, w, name)
  -- A waiter must ask for its claim if that would outlast its TTL, if there may be a record
  -- of Once, or if the claim may come from a client with a shorter lock delay than its own.
  w.state = (w.asksFirst or w.once or w.ttl < ADDRESS_LIFE or not mayGrant()) and CLAIMED or HELD
  partition.open()
  queue.formed = not queue.first -- a holder may be watching for its first waiter
  queues.join(queue, w)
  if not queue.marks.key then
    queues.mark(queue, 'key', name)
    checkForLoss(name)
  end
  local a = hear(w)
  a.stamp = digits(a.stamp + 1)
  local change = schedule(lock, queue)
  local recheck = queue.first.token == w.token and change <= HEARTBEAT and digits(change + 1) or '0'
  return busy(lock, w, a.epoch .. ' ' .. a.stamp .. ' ' .. recheck)
end

-- decide answers a request that has no lease, once the queue has been advanced. It
-- returns nothing if the request is to have a place.
local function decide(lock, queue, w, admitted, delayed)
  if admitted and not queue.first and not delayed then
    assertMemory()
    local holder = { state = HELD, token = w.token, fence = nextFence(w.floor), metadata = w.metadata, weight = w.weight, ttl = w.ttl }
    holders.add(lock, w.mode, holder)
    return holder.fence
  elseif holders.contradicts(lock, w) then
    return MISMATCH .. digits(lock.mode)
  elseif w.attempt == '0' and queue.unfinished and admitted then
    return AGAIN -- all that is left of the queue may be dead
  elseif w.attempt == '0' or delayed and serverPolicy == ALL_KEYS then
    return (delayed and (admitted or serverPolicy == ALL_KEYS) and HELD_BACK or '') .. busy(lock, w)
  end
end

-- Keys: lock, queue, tombstone; and, for Once, those of its record.
-- Arguments: token, terms; and the user's name for the key, if hooks may have changed it.
function operations.acquire(k, keys, a, args)
  local w = parseRequest(ARGV[a], ARGV[a + 1])
  if isTooHeavy(w) then
    return AGAIN
  end
  local lock, queue = open(k)
  if w.repair then
    holders.reclaim(lock, w.token)
  end
  local holder = holders.withToken(lock, w.token)
  if holder and holder.state == LINGERING or call('EXISTS', KEYS[k + 2]) == 1 then
    return busy(lock, w)
  end
  w.once = keys > 3
  if w.once then
    need('once')
    local answer = once.answer(k + 3, lock, queue, w, holder)
    if answer then
      return answer
    end
  end

  if w.attempt ~= '0' and queue.first then
    hear(w)
  end
  advance(lock, queue, w)
  if lock.changed then
    holder = holders.withToken(lock, w.token)
  end
  local delayed, admitted, answer = not w.repair and not mayGrant(), holders.admits(lock, w)
  if holder then
    answer = delayed and holder.state == CLAIMED and HELD_BACK .. busy(lock, w) or grantAgain(lock, w, holder)
  else
    answer = decide(lock, queue, w, admitted, delayed)
  end
  if answer then
    schedule(lock, queue)
    return answer
  end
  queue.delayed = queue.delayed or delayed and admitted and not queue.first
  answer = enqueue(lock, queue, w, keyName(k, a, args))
  return delayed and admitted and HELD_BACK .. answer or answer
end

operations.lock = operations.acquire
