-- Running an operation in full.
--
-- Each gets the index and the number of its keys, and the same of its arguments,
-- and returns one line of the reply. request.go builds them.

local openLock, openQueue -- of the operation that is running
local firstToken -- of that lock's exclusive holder, when it was read

local function load(key, read)
  openLock = holders.load(key, read)
  firstToken = openLock.holder and openLock.holder.token
  return openLock
end

-- open reads a lock, and its queue, which is the next key.
local function open(k, read)
  local lock = load(KEYS[k], read)
  openQueue = queues.open(KEYS[k + 1])
  return lock, openQueue
end

-- close finishes what the operation has changed, and tells the watchers.
local function close()
  if openQueue then
    queues.flush(openQueue)
  end
  if openLock.unsettled then
    sets.settle(openLock)
  end
  if leaseEnds and (openLock.changed or openLock.updated) and not openLock.evicted and openLock.mode ~= FOREIGN then
    leaseEnds.set(openLock.key, firstToken, 0)
    leaseEnds.set(openLock.key, openLock.holder and openLock.holder.token, call('PTTL', openLock.key))
  end
  if openQueue and (openLock.changed or openQueue.formed) then
    queues.announce(openQueue)
  end
end

-- run is pcall for the operation with this number, with a failure as text. It settles
-- the lock even if the operation fails halfway.
local function run(number, name, k, keys, a, args)
  if not operations[name] then
    need('convert')
    need('inspect')
  end
  openLock, openQueue = nil, nil
  local ok, line = pcall(operations[name], k, keys, a, args)
  if openLock then
    local closed, failure = pcall(close)
    if ok and not closed then
      return false, errorText(failure)
    end
  end
  if ok and openQueue and openQueue.unfinished then
    unfinished = unfinished or {}
    unfinished[number] = true
  end
  return ok, ok and line or errorText(line)
end
