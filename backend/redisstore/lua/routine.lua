-- The partition of partition.lua, in the usual case that nothing needs repair. Defining
-- and running the full rules costs several times as much, so heartbeats and short cuts
-- try these first. Each returns nothing, and changes nothing, in any other case.

-- routineClock returns the time, and the first two members with their scores.
local function routineClock()
  local rows = call('ZRANGE', KEYS[#KEYS], '0', '1', 'WITHSCORES')
  local expiry = match(rows[1] or '', '^h(%d+)')
  local left = expiry and call('PTTL', KEYS[#KEYS])
  local now = left and left <= PARTITION_LIFE and left >= PARTITION_LIFE - PARTITION_SLACK and expiry - left
  if now and now + rows[2] >= 0 then
    return now, rows
  end
end

-- routineAddress returns an address's member, whether it has wake-ups, and the member's
-- fields: heard, beat, epoch, since and stamp.
local function routineAddress(name, number)
  local rows = call('ZRANGEBYSCORE', KEYS[#KEYS], number, number, 'LIMIT', '0', '2')
  name = sub(name, 1, ADDRESS_CHECK)
  if rows[1] and sub(rows[1], 2, #name + 1) == name then
    return rows[1], rows[2], match(rows[1], '^ (%d+) (%d+) (%d+) (%d+) (%d+)', #name + 2)
  end
end

-- routineHear is partition.hear, given what routineClock returned. It returns the epoch,
-- the stamp, the address's member before and after, and the header's new score. The
-- caller writes them. For a heartbeat, wake-ups that wait are not the usual case.
local function routineHear(now, rows, name, number, beat, stamp, isPlace)
  local old, hasMail, heard, lastBeat, epoch, since, count = routineAddress(name, number)
  local lost = match(rows[1], ' (%d+)')
  if not heard or hasMail and not isPlace or epoch == '0' or now + rows[2] > SILENCE or now - heard >= ADDRESS_MEMORY
    or count ~= stamp and count - stamp < 0 or lost ~= '0' and since - lost <= 0 then
    return
  end
  heard, count = format(now < 2 ^ 31 and '%d' or '%.0f', now), isPlace and format('%.0f', count + 1) or count
  if beat - lastBeat < 0 then
    beat = lastBeat
  end
  return epoch, count, old, 'a' .. sub(name, 1, ADDRESS_CHECK) .. ' ' .. heard .. ' ' .. beat .. ' ' .. epoch .. ' ' .. since .. ' ' .. count, '-' .. heard
end
