-- A script that only takes or frees one key that nobody else wants. Most scripts of a lone
-- caller are like that, as are those on a Cluster, where keys seldom share a slot. Defining
-- the functions of the later parts would nearly double their time, so this part uses none.
--
-- If anything is unusual, it writes nothing, and the rest of the script decides. common.lua
-- describes the arguments, and shortcuts.lua the two operations.

local noDelay = ARGV[4] == ''
local timeDenied = false -- each denied command goes to the ACL's log, so it is not tried again

if ARGV[3] == 'unlock 1 2 1 ' and (noDelay or sub(ARGV[4], 2, 2) == '-') then
  local lock, queue, token = KEYS[2], KEYS[3], ARGV[5]
  local value = try('EXISTS', queue) == 0 and try('GET', lock)
  if type(value) == 'string' and find(value, 'locker1:h:' .. token .. ':', 1, true) == 1 and try('DEL', lock) == 1 then
    return 'K'
  end
elseif ARGV[3] == 'lock 1 3 2 ' and (noDelay or sub(ARGV[4], 1, 3) == '1- ') and try('EXISTS', KEYS[2], KEYS[3], KEYS[4]) == 0 then
  -- The fence is the time in microseconds, with no leading zero. The counter must be behind it.
  local time = try('TIME')
  timeDenied = not time[1]
  local fence = time[1] and time[1] ~= '0' and time[1] .. sub('00000' .. time[2], -6)
  local counter = fence and tonumber(try('GET', KEYS[1]) or 0)
  local grants, serverLine = counter and counter < tonumber(fence), ''

  -- The client must have listed this server as open, and as one that evicts nothing; see delay.lua.
  if grants and not noDelay then
    local info = try('INFO', 'replication')
    local at = type(info) == 'string' and find(info, 'master_replid:', 1, true)
    local id = at and sub(info, at + 14, at + 29)
    grants = id and find(ARGV[4], id .. '+n', 3, true)
    serverLine = grants and '@' .. id .. '\n'
  end

  if grants then
    local token, terms = ARGV[5], ARGV[6]
    local ttl, tail = match(terms, '^%d+'), sub(terms, (find(terms, ':', 1, true)))
    if try('SET', KEYS[2], 'locker1:h:' .. token .. ':' .. fence .. tail, 'PX', ttl).ok then
      try('SET', KEYS[1], fence)
      return serverLine .. fence
    end
  end
end

