-- Runs a batch of operations, and returns a line for each.
--
-- From ARGV[3] on, each operation is a code and then its arguments. The code is
-- a letter, the number of keys and the number of arguments.
--
-- Most operations are on an exclusive lock that nobody else wants. Those take
-- the short ways below, and only the others pay for defining the operations in
-- full, which Redis would otherwise do on every call.

local operations
local function full(name, k, keys, a, args)
  operations = operations or defineOperations()
  return operations[name](k, keys, a, args)
end

local function run(letter, k, keys, a, args)
  local key = KEYS[k]
  if letter == 97 then -- a: acquire exclusively, with no floor and no record
    if call('EXISTS', key, KEYS[k + 1], KEYS[k + 2]) ~= 0 then
      return full('acquire', k, keys, a, args)
    end
    local fence = nextFence()
    call('SET', key, 'locker1:h:' .. ARGV[a] .. ':' .. fence .. ':' .. ARGV[a + 2], 'PX', ARGV[a + 1])
    return fence
  elseif letter == 114 then -- r: release, and leave nothing behind
    local value, own = try('GET', key), 'locker1:h:' .. ARGV[a] .. ':'
    if type(value) ~= 'string' or sub(value, 1, #own) ~= own then
      return full('release', k, keys, a, args)
    end
    call('DEL', key)
    if call('EXISTS', KEYS[k + 1]) == 1 then
      full('handOff', k)
    end
    return 'K'
  elseif letter == 101 then -- e: extend
    local value, own = try('GET', key), 'locker1:h:' .. ARGV[a] .. ':' .. ARGV[a + 2] .. ':'
    if type(value) ~= 'string' or sub(value, 1, #own) ~= own or call('PTTL', key) > tonumber(ARGV[a + 1]) then
      return full('extend', k, keys, a, args)
    end
    call('PEXPIRE', key, ARGV[a + 1])
    return 'K'
  end
  local names = { A = 'acquire', R = 'release', T = 'transfer', I = 'inspect', X = 'evict' }
  return full(names[string.char(letter)], k, keys, a, args)
end

local lines, byte = {}, string.byte
local n, k, a, last = 0, ARGV[2] == '' and 1 or 2, 3, #ARGV
while a <= last do
  local letter, keys, args = byte(ARGV[a], 1, 3)
  keys, args = keys - 48, args - 48
  -- One operation's failure must not fail the others.
  local ok, line = pcall(run, letter, k, keys, a + 1, args)
  if not ok then
    line = 'E ' .. string.gsub(type(line) == 'table' and line.err or tostring(line), '\n', ' ')
  end
  n = n + 1
  lines[n] = line
  k, a = k + keys, a + 1 + args
end

if fence then
  -- This fails only where the write of the grant failed too.
  try('SET', KEYS[1], digits(fence))
end
return n == 1 and lines[1] or table.concat(lines, '\n')
