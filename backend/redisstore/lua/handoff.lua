-- Handing a lock to the first of its waiters. This follows machine/advance.go.
--
-- Redis adds three things. A lock delay stops hand-offs. A key that others may free
-- without seeing our queue is looked at more often. And a script stops when it has
-- run out of steps: it then leaves the key due, and advance.go goes on with it.

local LEAST_STEPS = 4 -- that a hand-off gets, however long the script has run

-- addressOf returns a waiter's address, or nil if it is forgotten, and how much
-- longer that lives.
local function addressOf(w)
  if not w.address then
    return nil, 0
  elseif not partition.addresses[w.address] then
    steps = steps - 1 / 4
  end
  local a = partition.address(w.address, w.number)
  return a, a and a.heard + ADDRESS_LIFE - partition.now or 0
end

local function isSilent()
  return partition.now - partition.heard > SILENCE
end

-- isSpared reports whether a pause of the server may be why an address, which may be
-- nil, has lapsed. Only one that was keeping up when the silence began is spared.
local function isSpared(a)
  local began = isSilent() and partition.heard or partition.now - partition.grace < 0 and partition.began
  if not a then
    return began and began + 0 == 0 -- the partition is new, so it may have lost its addresses
  end
  return began and began - a.heard <= SILENCE
end

local function wake(queue, w, fence)
  local a = addressOf(w)
  if a then -- otherwise the client's next heartbeat finds a new epoch
    sendWake(w.address, w.number, a.beat, w.listens, w.token, w.attempt, fence, queues.name(queue))
  end
end

-- dismiss wakes and removes the waiters for Once whose numbers are at most last, as
-- far as the steps allow. It returns those, and marks the queue if any are left.
local function dismiss(queue, last)
  local taken, more = queues.takeOnce(queue, last, max(math.floor(steps), LEAST_STEPS))
  for _, w in ipairs(taken) do
    wake(queue, w)
  end
  steps = steps - #taken
  queues.mark(queue, 'done', more and digits(last) or nil)
  return taken
end

-- advance gives claims to the first waiters for as long as they fit, and drops the
-- places of dead clients on the way. The caller, if given, is a request for the lock.
-- With tidy, forgotten places go even if the key has no room.
local function advance(lock, queue, caller, tidy)
  if not queue.first then
    return
  end
  partition.open()
  if queue.marks.done and not queue.unfinished then
    dismiss(queue, tonumber(sub(queue.marks.done, 6)) or 0)
  end
  queue.unfinished = queue.marks.done
  -- A caller that will not wait must not find a free key busy for waiters that may
  -- have died long ago.
  local spareNone = caller and caller.attempt == '0' and isSilent()
  local hasRoom, moved = holders.haveRoom(lock), 0

  while queue.first and not queue.unfinished and (hasRoom or tidy) do
    local w = queue.first
    local a, left = addressOf(w)
    if not hasRoom and a or left > 0 and not holders.admits(lock, w) or left <= 0 and not spareNone and isSpared(a) then
      break
    elseif hasRoom and not mayGrant() then
      -- A server that the client has yet to judge may turn out to be open.
      queue.delayed, queue.unfinished = true, not serverID
    elseif steps <= 0 and moved >= LEAST_STEPS then
      queue.unfinished = true
    elseif left > 0 then
      local fence = nextFence()
      holders.add(lock, w.mode, { state = w.state, token = w.token, fence = fence, metadata = w.metadata, weight = w.weight, ttl = left })
      -- A waiter's new request learns of the claim from its answer. A late or repeated
      -- one needs a wake-up, since nobody may be listening for that answer.
      if not caller or caller.token ~= w.token or caller.attempt - w.attempt <= 0 then
        wake(queue, w, w.state == HELD and fence)
      end
      hasRoom, tidy, steps = holders.haveRoom(lock), false, steps - 1
    else
      if a then
        a.epoch, a.changed = '0', true -- which tells the client, if it comes back
      end
      steps = steps - 1 / 4
    end
    if queue.delayed or queue.unfinished then
      break
    end
    queues.shift(queue)
    moved = moved + 1
  end
  queues.flush(queue)
end

-- schedule follows advance. It sets when the key is next due, which is a heartbeat before
-- a lease lapses and then again at the lapse. If the key has waiters, it returns how soon
-- the first may get the key with no release.
local function schedule(lock, queue)
  if not queue.first then
    if queue.marks.key then
      partition.open()
      call('ZREM', partition.key, 'k' .. queues.name(queue))
      queues.mark(queue, 'key')
      queues.mark(queue, 'done')
    end
    return nil
  end

  local left = holders.haveRoom(lock) and select(2, addressOf(queue.first))
  local change, unseen = SPARED_CHECK, false
  if lock.mode and not queue.delayed and (not left or left > 0) then
    change, unseen = holders.soonestEnd(lock)
  end
  local wait = change > HEARTBEAT and min(change - HEARTBEAT, ROUTINE_CHECK) or change
  if left and left > 0 then
    wait = min(wait, left) -- if the first waiter dies, those behind it may fit
  end
  wait = queue.unfinished and 0 or unseen and min(wait, UNSEEN_CHECK) or wait
  call('PEXPIRE', queue.key, digits(wait + ADDRESS_MEMORY))
  call('ZADD', partition.key, digits(partition.now + wait), 'k' .. queues.name(queue))
  return change
end

-- handOff ends every operation that may let a waiter in. The exception is acquire, which
-- advances the queue itself.
local function handOff(lock, queue, tidy)
  advance(lock, queue, nil, tidy)
  local change = schedule(lock, queue)
  -- Heartbeats are too far apart to catch a lapse on time, so the first waiter does.
  if change and change <= HEARTBEAT and not queue.unfinished then
    wake(queue, queue.first)
  end
end

-- checkForLoss is for a key that has no waiters. If it is among the due keys, its queue
-- was deleted or evicted. Nothing says whose places those were, so every epoch ends.
local function checkForLoss(name)
  partition.open()
  partition.forgetOverdue()
  if call('ZREM', partition.key, 'k' .. name) == 1 then
    partition.lost, partition.changed = digits(max(partition.now, partition.lost + 1)), true
  end
end
