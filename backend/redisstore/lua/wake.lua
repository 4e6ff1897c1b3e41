-- What both the short cuts for waiters and the full operations need.

-- keyName returns the user's name for the key of an acquire. It is the lock's name less
-- the store's prefix, unless the client's hooks may have changed that.
local function keyName(k, a, args)
  return args > 2 and ARGV[a + 2] or sub(KEYS[k], #ARGV[1] - RESERVED_BYTES + 1)
end

-- sendWake tells a waiter to ask again or, with a fence, that it has a claim that it can use.
-- If its client sends heartbeats, the partition keeps this in place of any earlier wake-up.
local function sendWake(address, number, beat, listens, token, attempt, fence, name)
  local key, message = KEYS[#KEYS], token .. ' ' .. attempt .. ' ' .. (fence or '0') .. ' ' .. beat
  local index, mail = 'm' .. number .. ' ' .. token, 'm' .. number .. ' ' .. message .. ' ' .. name
  if beat ~= '0' and call('ZADD', key, number, index, number, mail) == 1 then
    local rank = call('ZRANK', key, index)
    local both = call('ZRANGE', key, format('%d', rank + 1), format('%d', rank + 2))
    call('ZREM', key, both[1] == mail and both[2] or both[1])
  end
  if listens then
    try('PUBLISH', ARGV[1] .. 'wake:' .. address, message) -- a user may have no channels
  end
end
