-- Asking for a lock.

local MISMATCH, BUSY = 'P ', 'B '
local NEED_METADATA = 'M'
local HELD_BACK = 'Z ' -- before a busy answer, if only the server is in the way
local POLL_MS = 100 -- for a change that wakes nobody

-- A keep-alive may leave out the metadata, with the colon before it.
local function parseRequest(token, terms)
  local _, last, ttl, mode, weight, resizable, floor, wantsValue, attempt, knownHolder, repair, address =
    find(terms, '^(%d+) (%S+) (%d+) (%d) (%d+) (%d) (%d+) (%d+) (%d) (%w*)')
  return {
    token = token, ttl = tonumber(ttl), mode = tonumber(mode), weight = tonumber(weight), resizable = resizable == '1',
    floor = tonumber(floor), wantsValue = wantsValue == '1', attempt = attempt, knownHolder = tonumber(knownHolder),
    repair = repair == '1', address = address, metadata = last < #terms and sub(terms, last + 2) or nil,
  }
end

local function describe(holder, metadata)
  return format('%s %s %d %d ', holder.fence, digits(holder.ttl), holder.weight, holder.state == LINGERING and 1 or 0)
    .. text(metadata or holder.metadata)
end

-- busy tells the caller the number of its place, how many are ahead (-1 without
-- a place), how soon the key may be its own without a wake-up (-1 if not), and
-- who holds it. Only for the next waiter does that follow from the holder.
local function busy(lock, w, place)
  local holder = lock.now and sets.all(lock)() or lock.holder
    or { fence = '0', ttl = lock.ttl or 0, weight = 1, metadata = '' }
  local soon = place.soon or place.isNext and holder.ttl >= 0 and holder.ttl + 1 or -1
  if place.isNext and lock.mode == FOREIGN and (soon < 0 or soon > POLL_MS) then
    soon = POLL_MS
  end
  return BUSY .. format('%s %d %s ', digits(place.number or 0), place.ahead or -1, digits(soon))
    .. describe(holder, tonumber(holder.fence) == w.knownHolder and '' or nil)
end

-- confirm answers a resend, or a waiter that comes for its claim. It leaves the
-- mode alone, since the lease may have been downgraded since w was sent.
local function confirm(lock, w, holder)
  local changes = { state = HELD, ttl = holder.state == CLAIMED and w.ttl or max(holder.ttl, w.ttl) }
  if w.floor > tonumber(holder.fence) then
    local next = nextFence(w.floor) -- in a set, each holder needs a fence of its own
    changes.fence = lock.mode == EXCLUSIVE and digits(w.floor) or next
  end
  holders.update(lock, holder, changes)
  return holder.fence
end

-- confirmTerms is confirm for the claim of a weighted or resizable waiter.
--
-- The first release hands such a waiter one permit, and would hand every other
-- that comes free to those behind it. So the claim takes all of its weight at
-- once, and is overdrawn until that fits.
local function confirmTerms(lock, w, holder)
  local missing = w.weight - holder.weight
  local grows = missing > 0 or holder.overdrawn
  local overdrawn = grows and sets.usedBefore(lock, holder) + w.weight > lock.mode or false
  holders.update(lock, holder, { weight = w.weight, overdrawn = overdrawn, metadata = w.metadata, ttl = PLACE_MS })
  if overdrawn then
    return busy(lock, w, { number = 1, ahead = 0, soon = POLL_MS })
  elseif grows then
    w.floor = max(w.floor, lastFence() + 1) -- others have been granted permits since the claim
  end
  return confirm(lock, w, holder)
end

local function enqueue(lock, queue, w, unfinished)
  local number, ahead = queues.join(queue, w)
  if not number then
    return NEED_METADATA
  end
  local isNext = ahead == 0 or (queue.first.ends or 0) <= queue.now
  return busy(lock, w, { number = number, ahead = ahead, isNext = isNext, soon = unfinished and 1 or nil })
end

-- Keys: lock, queue, tombstone; and, for Once, those of its record.
-- Arguments: token, terms.
function operations.acquire(k, keys, a)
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
    return busy(lock, w, {})
  end
  w.once, w.holds = keys > 3, holder ~= nil
  if w.once then
    need('once')
    local answer = once.answer(k + 3, lock, queue, w, holder)
    if answer then
      return answer
    end
  end

  local unfinished = advance(lock, queue, w)
  if lock.changed then
    holder = holders.withToken(lock, w.token)
  end
  local delayed = not w.repair and not mayGrant()
  if delayed and (holder and holder.state == CLAIMED or not holder and serverPolicy == ALL_KEYS) then
    return HELD_BACK .. busy(lock, w, {})
  elseif holder and holder.state == CLAIMED and lock.mode > 0 and (w.weight > 1 or w.resizable) then
    return w.metadata and confirmTerms(lock, w, holder) or NEED_METADATA
  elseif holder then
    return confirm(lock, w, holder)
  end

  local admitted = holders.admits(lock, w)
  if admitted and not queue.first and not delayed then
    if not w.metadata then
      return NEED_METADATA
    end
    assertMemory()
    holder = { state = HELD, token = w.token, fence = nextFence(w.floor), metadata = w.metadata, weight = w.weight, ttl = w.ttl }
    holders.add(lock, w.mode, holder)
    return holder.fence
  elseif holders.contradicts(lock, w) then
    return MISMATCH .. digits(lock.mode)
  elseif w.attempt == '0' and unfinished and admitted then
    return AGAIN -- all that is left of the queue may be dead
  end
  local answer = w.attempt == '0' and busy(lock, w, {}) or enqueue(lock, queue, w, unfinished)
  return delayed and admitted and answer ~= NEED_METADATA and HELD_BACK .. answer or answer
end

operations.lock = operations.acquire
