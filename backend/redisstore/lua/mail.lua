-- A heartbeat by the full rules, which also fetches the address's wake-ups. It sets the
-- variables of heartbeat.lua.

-- collect removes the wake-ups that the client has received, and returns some of the rest.
local function collect(number)
  local received, count = {}, 0
  for token, attempt in string.gmatch(ARGV[6], '(%w+) (%d+) ') do
    received[token], count = math.max(attempt + 0, received[token] or 0), count + 1
  end
  -- This reads each wake-up and the index of the next, if there is one.
  local limit = 2 * (WAKES_PER_HEARTBEAT + math.min(count, WAKES_PER_HEARTBEAT))
  local rows = call('ZRANGEBYSCORE', partition.key, number, number, 'LIMIT', '2', digits(limit))
  local wakes, gone, bytes, more = {}, {}, 0, #rows == limit
  for i = 1, #rows, 2 do
    local index, token, attempt = match(rows[i], '^(m%d+ (%w+)) (%d+) ')
    if not index or attempt - (received[token] or -1) <= 0 then
      gone[#gone + 1] = rows[i]
      gone[#gone + 1] = index
    elseif #wakes < WAKES_PER_HEARTBEAT and bytes < MAX_REPLY_BYTES then
      wakes[#wakes + 1], bytes = ' w ' .. text(sub(rows[i], #number + 3)), bytes + #rows[i]
    else
      more = true
    end
  end
  callWithAll('ZREM', partition.key, gone)
  return (more and ' 1' or ' 0') .. table.concat(wakes)
end

local ok, failure = pcall(function()
  call('ZREMRANGEBYSCORE', key, '1', '0') -- a first write that a full server accepts
  partition.open()
  partition.forgetOverdue()
  local a = ARGV[2] ~= '' and partition.hear(ARGV[1], ARGV[2], ARGV[3], ARGV[4])
  partition.save()
  reply = (a and a.epoch or '0') .. (a and a.hasMail and collect(a.number) or ' 0')
end)
if not ok then
  return { err = errorText(failure) }
end
now, firstDue = partition.now, tonumber(partition.firstDue)
