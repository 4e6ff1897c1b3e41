-- Handing a lock to the first of its waiters.
--
-- A waiter gets a claim, which ends with the place that it was granted for. So
-- waiters that die together are all gone within PLACE_MS, however many they are.
--
-- A client keeps up only its earliest places, and one release can admit many
-- more readers or permits than that. A waiter that is alive and admitted
-- therefore vouches for its address: lapsed waiters there get claims that end
-- when its own place would have. The holders' set keeps that for later scripts.

local LEAST_STEPS = 4 -- that a hand-off gets, however long the script has run
local LOOKAHEAD = 16 -- lapsed places past which it looks for a living waiter

local function wake(w, fence)
  if w.token and w.address ~= '' then
    publish('wake:' .. w.address, w.token .. ' ' .. w.attempt .. ' ' .. (fence or '0'))
  end
end

local function claim(lock, w, state, left)
  local fence = nextFence()
  holders.add(lock, w.mode, {
    state = state, token = w.token, fence = fence, metadata = w.metadata, weight = w.weight, ttl = max(left, 2),
  })
  return fence
end

-- nextAlive returns who would be first if the lapsed places were gone. One that
-- is far back is not found, and makes itself known by its next request.
local function nextAlive(queue, caller)
  for ahead = 1, LOOKAHEAD do
    local w = queues.at(queue, ahead)
    if not w or w.token and (w.ends > queue.now or caller and w.token == caller.token) then
      return w
    end
  end
end

-- isInTheWay reports whether the first place, which has lapsed, is to be dropped.
local function isInTheWay(lock, queue, caller)
  if holders.admits(lock, queue.first) then
    -- After a pause of the server every place has lapsed. A release that comes
    -- before the waiters' requests must not cost them their order.
    return caller or not queues.isSilent(queue) or nextAlive(queue)
  elseif not lock.now or lock.mode > 0 and sets.used(lock) >= lock.mode then
    return false
  end
  local next = nextAlive(queue, caller) or caller and not caller.holds and caller
  return next and holders.admits(lock, next)
end

-- advance hands the lock to the first waiters, for as long as there is room, and
-- drops the lapsed places that are in the way. If done is set, it dismisses those
-- that wait for Once. The caller, if given, is a request for the lock: it is
-- alive, and needs no wake-up. advance returns true if it ran out of steps.
local function advance(lock, queue, caller, done)
  if not queue.first then
    return false
  end
  local vouchers, moved, clearing = {}, 0, false
  -- A caller that must wait for such claims to end does not vouch for them, or
  -- each abandoned place at its address could cost it PLACE_MS.
  if caller and caller.address ~= '' and (caller.holds or caller.mode == SHARED) then
    vouchers[caller.address] = PLACE_MS
  end

  while queue.first and (steps > 0 or moved < LEAST_STEPS) do
    local w = queue.first
    local own, left = caller and w.token == caller.token, w.token and w.ends - queue.now
    local admitted = w.token and holders.admits(lock, w)
    if not w.token or done and w.once then
      wake(w)
    elseif not mayGrant() then
      if admitted and not caller then
        wake(w) -- to learn of the delay, or to take the key if its own client has none
      end
      break
    elseif left > 0 or own then
      if not admitted then
        break
      end
      local fence = claim(lock, w, w.state, left)
      if own then
        caller.holds = true -- so no further place is in its way
      else
        wake(w, w.state == HELD and not w.once and fence) -- Once must look for a record
      end
      if w.address ~= '' then
        vouchers[w.address] = max(own and PLACE_MS or left, vouchers[w.address] or 0)
      end
      clearing = false
    else
      left = admitted and w.mode ~= EXCLUSIVE and (vouchers[w.address] or lock.now and sets.vouchedFor(lock, w.address)) or 0
      if left > 0 then
        claim(lock, w, CLAIMED, left)
      end
      local dropped = left <= 0 and (clearing or isInTheWay(lock, queue, caller))
      -- Those behind a place that was only dropped for its own sake may be in nobody's way.
      clearing = dropped and (clearing or not admitted)
      if admitted or dropped then
        wake(w)
      end
      if left <= 0 and not dropped then
        break
      end
    end
    queues.remove(queue, w.number)
    moved, steps = moved + 1, steps - 1
  end

  if queue.first and lock.now and moved > 0 then
    sets.keepVouchers(lock, vouchers)
  end
  return queue.first ~= nil and steps <= 0 and moved >= LEAST_STEPS
end
