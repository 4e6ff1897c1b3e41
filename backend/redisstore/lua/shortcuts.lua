-- Most operations are on an exclusive lock that nobody else wants. A short cut settles a
-- run of them with a few calls. Defining a function takes time in every script call, so
-- most are defined only if the plan names them.
--
-- Each gets the numbers of its first and last operations, the indexes of the first one's
-- keys and arguments, and how many arguments each has. It returns how many it settled.

local shortCuts, lines = {}, {}
-- What the script has defined so far: the short cuts of contended.lua, the function
-- of run.lua, and the table of partition.lua.
local contended, run, waiting

-- tryContended returns the line of an operation that contended.lua could settle.
local function tryContended(name, k, a, args)
  -- The full operations hold back changes to the partition until the script ends.
  if not run then
    contended = contended or defineWaiting(true)
    return contended[name] and contended[name](k, a, args)
  end
end

-- After a script's first write, a full server accepts all its others, so a release could
-- let new locks in. Such a batch therefore starts with a write that changes nothing, and
-- that a full server refuses.
if find(ARGV[3], 'checkMemory', 1, true) then
  function shortCuts.checkMemory()
    local reply = try('SET', KEYS[1], '0', 'NX')
    memoryFull = reply and reply.err and find(reply.err, 'OOM ', 1, true)
    return 0
  end
end

-- Keys: lock, queue. Arguments: token.
if find(ARGV[3], 'unlock', 1, true) then
  function shortCuts.unlock(first, last, k, a)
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
    for i = 0, leaseEnds and last - first or -1 do
      if values[2 * i + 1] then
        leaseEnds.set(KEYS[k + 2 * i], ARGV[a + i], 0)
      end
    end
    local queued = try('EXISTS', unpack(KEYS, k, lastKey)) ~= 0
    for i = 0, last - first do
      if values[2 * i + 1] then
        lines[first + i] = OK
        -- The release has worked even if the hand-off fails.
        local queue = k + 2 * i + 1
        if queued and (first == last or try('EXISTS', KEYS[queue]) ~= 0) and select(2, pcall(tryContended, 'unlock', queue - 1)) ~= OK then
          if not run then
            run, waiting = defineWaiting()
          end
          if not run(first + i, 'freed', queue - 1) then
            run(first + i, 'makeDue', queue, 1) -- while the slot migrates, a deleted key cannot be written
          end
        end
      end
    end
    return n
  end
end

-- These grants share one fence, since fences only have to rise for each key.
-- Keys: lock, queue, tombstone. Arguments: those of acquire.
function shortCuts.lock(first, last, k, a, args)
  if memoryFull or not mayGrant() then
    return 0
  end
  local allFree = call('EXISTS', unpack(KEYS, k, k + 3 * (last - first) + 2)) == 0
  local n, fence, terms, ttl, tail = 0
  for i = first, last do
    local free = allFree or first < last and call('EXISTS', KEYS[k], KEYS[k + 1], KEYS[k + 2]) == 0
    if free and not (leaseEnds and leaseEnds.left(KEYS[k]) > 0) then
      fence = fence or nextFence()
      if terms ~= ARGV[a + 1] then
        terms = ARGV[a + 1]
        ttl, tail = match(terms, '^(%d+)[^:]*(.*)')
        tail = ':' .. fence .. tail
      end
      -- NX, because the batch may ask for a key twice.
      if call('SET', KEYS[k], 'locker1:h:' .. ARGV[a] .. tail, 'PX', ttl, 'NX') then
        lines[i], n = fence, n + 1
        if leaseEnds then
          leaseEnds.set(KEYS[k], ARGV[a], tonumber(ttl))
        end
      end
    end
    k, a = k + 3, a + args
  end
  return n
end

-- Keys: lock. Arguments: token, TTL, fence.
if find(ARGV[3], 'extend', 1, true) then
  function shortCuts.extend(first, last, k, a)
    local values, n = call('MGET', unpack(KEYS, k, k + last - first)), 0
    for i = first, last do
      local value, ttl = values[i - first + 1], ARGV[a + 1]
      if value and find(value, 'locker1:h:' .. ARGV[a] .. ':' .. ARGV[a + 2] .. ':', 1, true) == 1
        and call('PTTL', KEYS[k]) <= tonumber(ttl) then
        call('PEXPIRE', KEYS[k], ttl)
        lines[i], n = OK, n + 1
        if leaseEnds then
          leaseEnds.set(KEYS[k], ARGV[a], tonumber(ttl))
        end
      end
      k, a = k + 1, a + 3
    end
    return n
  end
end
