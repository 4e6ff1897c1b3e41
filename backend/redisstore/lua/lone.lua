-- A script that only takes or frees one key that nobody else wants. A lone caller sends
-- little else, and so does a Cluster's client, whose keys seldom share a slot. For these,
-- reading the plan and defining shortcuts.lua would take a third of the script's time.
--
-- If anything is unusual, nothing is written here, and the rest of the script decides.

if ARGV[3] == 'unlock 1 2 1 ' and not hasEndsKey then
  local value = try('EXISTS', KEYS[3]) == 0 and try('GET', KEYS[2])
  if type(value) == 'string' and find(value, 'locker1:h:' .. ARGV[5] .. ':', 1, true) == 1 and try('DEL', KEYS[2]) == 1 then
    return OK
  end
elseif ARGV[3] == 'lock 1 3 2 ' and not hasEndsKey and isOpen and serverID ~= UNIDENTIFIED
  and try('EXISTS', KEYS[2], KEYS[3], KEYS[4]) == 0 and pcall(nextFence) then
  local ttl, metadata = match(ARGV[6], '^%d+'), sub(ARGV[6], (find(ARGV[6], ':', 1, true)))
  if try('SET', KEYS[2], 'locker1:h:' .. ARGV[5] .. ':' .. fenceText .. metadata, 'PX', ttl).ok then
    try('SET', KEYS[1], fenceText)
    return serverID and '@' .. serverID .. '\n' .. fenceText or fenceText
  end
end
