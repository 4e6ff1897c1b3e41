-- Runs a batch of operations, and returns a line for each.
--
-- ARGV[3] has a code for each operation: a letter, the number of its keys and
-- the number of its arguments. The keys and arguments follow in that order.
--
-- Most operations are on an exclusive lock that nobody else wants. They come
-- first in the batch, and a short cut settles all of a kind with a few calls.
-- Only what it leaves pays for defining the operations in full, which Redis
-- would otherwise do for every batch.

local codes, lines, byte, find = ARGV[3], {}, string.byte, string.find
local operations

-- Each short cut gets the numbers of its first and last operations, and the
-- indexes of the first one's keys and arguments. It returns how many it settled.

local function releaseAll(first, last, k, a)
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
  local queued = try('EXISTS', unpack(KEYS, k, lastKey)) ~= 0
  for i = 0, last - first do
    if values[2 * i + 1] then
      lines[first + i] = 'K'
      if queued then
        operations = operations or defineOperations()
        pcall(operations.handOff, k + 2 * i) -- the waiters' timers back it
      end
    end
  end
  return n
end

-- Fences need differ only for one key, so these grants share one.
local function acquireAll(first, last, k, a)
  local allFree = call('EXISTS', unpack(KEYS, k, k + 3 * (last - first) + 2)) == 0
  local n, fence, terms, ttl, tail = 0
  for i = first, last do
    if allFree or first < last and call('EXISTS', KEYS[k], KEYS[k + 1], KEYS[k + 2]) == 0 then
      fence = fence or nextFence()
      if terms ~= ARGV[a + 1] then
        terms = ARGV[a + 1]
        ttl, tail = string.match(terms, '^(%d+)[^:]*(.*)')
        tail = ':' .. fence .. tail
      end
      -- NX, because the batch may ask for a key twice.
      if call('SET', KEYS[k], 'locker1:h:' .. ARGV[a] .. tail, 'PX', ttl, 'NX') then
        lines[i], n = fence, n + 1
      end
    end
    k, a = k + 3, a + 2
  end
  return n
end

local function extendAll(first, last, k, a)
  local values, n = call('MGET', unpack(KEYS, k, k + last - first)), 0
  for i = first, last do
    local value, ttl = values[i - first + 1], ARGV[a + 1]
    if value and find(value, 'locker1:h:' .. ARGV[a] .. ':' .. ARGV[a + 2] .. ':', 1, true) == 1
      and call('PTTL', KEYS[k]) <= tonumber(ttl) then
      call('PEXPIRE', KEYS[k], ttl)
      lines[i], n = 'K', n + 1
    end
    k, a = k + 1, a + 3
  end
  return n
end

local count, firstKey, firstArg = #codes / 3, ARGV[2] == '' and 1 or 2, 4
local first, k, a, settled = 1, firstKey, firstArg, 0
while first <= count do
  local letter, keys, args = byte(codes, 3 * first - 2, 3 * first)
  local shortCut = letter == 114 and releaseAll or letter == 97 and acquireAll or letter == 101 and extendAll -- r, a, e
  if not shortCut then
    break
  end
  local next = first + 1
  while next <= count and byte(codes, 3 * next - 2) == letter do
    next = next + 1
  end
  -- If it fails, the operations meet the error one by one below.
  local ok, n = pcall(shortCut, first, next - 1, k, a)
  settled = settled + (ok and n or 0)
  k, a = k + (keys - 48) * (next - first), a + (args - 48) * (next - first)
  first = next
end

if settled < count then
  operations = operations or defineOperations()
  local names = { A = 'acquire', R = 'release', B = 'bury', E = 'extend', T = 'transfer', I = 'inspect', X = 'evict' }
  local READONLY = "READONLY You can't write against a read only replica."
  local i, k, a = 1, firstKey, firstArg
  for letter, keys, args in string.gmatch(string.upper(codes), '(%a)(%d)(%d)') do
    if not lines[i] then
      -- One operation's failure must not fail the others.
      local ok, line = pcall(operations[names[letter]], k, tonumber(keys), a, tonumber(args))
      lines[i] = ok and line or 'E ' .. string.gsub(type(line) == 'table' and line.err or tostring(line), '\n', ' ')
      if not ok and find(lines[i], READONLY, 1, true) then
        -- Nothing was written. Clients look for this error, to drop their
        -- connection to a master that has become a replica.
        return { err = READONLY }
      end
    end
    i, k, a = i + 1, k + keys, a + args
  end
end

if fenceText then
  -- This fails only where the write of the grant failed too.
  try('SET', KEYS[1], fenceText)
end
return count == 1 and lines[1] or table.concat(lines, '\n')
