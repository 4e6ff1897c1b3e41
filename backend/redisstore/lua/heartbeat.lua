-- The script of a waiting client's heartbeat. It is apart from the main script because
-- a Cluster gets one for every slot with waiters, so each microsecond counts.
--
-- ARGV[1]  "ADDRESS NUMBER BEAT STAMP", or empty to ask only for due keys
-- ARGV[2]  hand out the keys that were due at this time: "now", a time, or "-" for none
-- ARGV[3]  "TOKEN ATTEMPT " for each wake-up that the client has received
--
-- The reply is "EPOCH MORE", then "w WAKE" for each wake-up. If keys are due, "t TIME"
-- and then "k DUE KEY" for each follow. WAKE and KEY have their lengths before them.

local function heartbeat()
  local p, reply, upTo = partition, '0 0', ARGV[2]
  p.open()
  upTo = upTo == 'now' and p.now or tonumber(upTo)
  local hasDue = upTo and p.firstDue and p.firstDue - upTo <= 0
  if hasDue then
    p.forgetOverdue()
  end

  local name, number, beat, stamp = match(ARGV[1], '^(%w*) (%d+) (%d+) (%d+)$')
  local a = name and p.hear(name, number, beat, stamp)
  if a and a.hasMail then
    local received, count = {}, 0
    for token, attempt in string.gmatch(ARGV[3], '(%w+) (%d+) ') do
      received[token], count = math.max(attempt + 0, received[token] or 0), count + 1
    end
    local limit = 2 * (WAKES_PER_HEARTBEAT + math.min(count, WAKES_PER_HEARTBEAT))
    local rows = call('ZRANGEBYSCORE', p.key, number, number, 'LIMIT', '2', digits(limit + 1))
    local wakes, gone, bytes, more = {}, {}, 0, #rows > limit
    for i = 1, math.min(#rows, limit), 2 do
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
    callWithAll('ZREM', p.key, gone)
    reply = a.epoch .. (more and ' 1' or ' 0') .. table.concat(wakes)
  elseif a then
    reply = a.epoch .. ' 0'
  end
  p.save()

  if hasDue then
    -- Each key is put off for a moment, so that other clients do not advance it too.
    local rows = call('ZRANGEBYSCORE', p.key, '(0', digits(upTo), 'WITHSCORES', 'LIMIT', '0', 'DUE_PAGE')
    local keys, later = {}, digits(p.now + PUT_OFF)
    for i = 1, #rows, 2 do
      keys[#keys + 1] = ' k ' .. digits(tonumber(rows[i + 1])) .. ' ' .. text(sub(rows[i], 2))
      rows[i + 1] = rows[i]
      rows[i] = later
    end
    call('ZREMRANGEBYSCORE', p.key, '1', '0') -- a first write that a full server accepts
    callWithAll('ZADD', p.key, rows)
    reply = reply .. ' t ' .. digits(upTo) .. table.concat(keys)
  end
  return reply
end

local ok, reply = pcall(heartbeat)
return ok and reply or { err = errorText(reply) }
