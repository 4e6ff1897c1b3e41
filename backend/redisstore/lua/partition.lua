-- What the waiters of a partition share. This follows machine/partition.go, and is
-- part of both the main script and the heartbeat's.
--
-- It is all in one sorted set, the script's last key. So it is lost only as a whole,
-- and a heartbeat works while the slot migrates.
--
--   member                                   score
--   "hEXPIRY LOST BEGAN GRACE"               minus when any address was last heard
--   "k" .. key                               when that key, which has waiters, is due
--   "aADDRESS HEARD BEAT EPOCH SINCE STAMP"  the address's number, above every time
--   "mNUMBER TOKEN"                          the same; it leads to the next member
--   "mNUMBER TOKEN ATTEMPT FENCE BEAT KEY"   the same; a wake-up not yet received
--
-- docs/protocol.md explains the fields. Times are milliseconds on the set's own clock,
-- which is EXPIRY less PTTL. Fields stay strings, since formatting numbers is slow.
--
-- The script's last argument is a random number, for any epoch that it has to start.

local partition = { key = KEYS[#KEYS], addresses = {} }

-- open reads the header, once for each script. Only then is there a partition.now.
function partition.open()
  if partition.now then
    return
  end
  local p, rows = partition, call('ZRANGE', partition.key, '0', '1', 'WITHSCORES')
  p.expiry, p.lost, p.began, p.grace = match(rows[1] or '', '^h(%d+) (%d+) (%d+) (%d+)$')
  if not p.expiry then
    if rows[1] then
      call('DEL', p.key) -- it is damaged
    end
    -- The clock starts late enough for 0 to mean long ago.
    p.heard, p.expiry, p.lost, p.began, p.grace, p.now = 0, '0', '0', '0', '0', 10 * ADDRESS_MEMORY
    return
  end
  p.header, p.heard, p.firstDue, p.now = rows[1], -rows[2], rows[4], p.expiry - call('PTTL', p.key)
  -- If the server's clock steps back, this one must not, or dead addresses would live on.
  if p.now < p.heard or p.expiry - p.now > PARTITION_LIFE then
    p.now = math.max(p.heard, p.expiry - PARTITION_LIFE)
    p.expiry = '0'
  end
end

-- address returns what is known of an address, or nil if it is unknown or forgotten.
function partition.address(name, number)
  local a = partition.addresses[name]
  if not a then
    local rows = call('ZRANGEBYSCORE', partition.key, number, number, 'LIMIT', '0', '2')
    local owner, heard, beat, epoch, since, stamp = match(rows[1] or '', '^a(%w*) (%d+) (%d+) (%d+) (%d+) (%d+)$')
    a = {
      record = rows[1], number = number, hasMail = rows[2], known = owner == sub(name, 1, ADDRESS_CHECK) and partition.now - heard < ADDRESS_MEMORY,
      heard = heard, beat = beat, epoch = epoch, since = since, stamp = stamp,
    }
    partition.addresses[name] = a
  end
  return a.known and a or nil
end

-- hear notes a heartbeat, or a request that counts as one, and returns the address.
-- The stamp is the highest that the client has been answered with; see stamps.go.
function partition.hear(name, number, beat, stamp)
  local p = partition
  if p.now - p.heard > SILENCE then
    p.began, p.grace, p.changed = digits(p.heard), digits(p.now + ADDRESS_LIFE), true
  end
  local a = p.address(name, number)
  if not a then
    if p.addresses[name].record then
      call('ZREMRANGEBYSCORE', p.key, number, number)
    end
    a = { number = number, known = true, beat = '0', epoch = '0', stamp = stamp }
    p.addresses[name], p.newcomer = a, number
  end
  local rolledBack = a.stamp ~= stamp and a.stamp - stamp < 0
  if rolledBack or a.epoch == '0' or a.since - p.lost <= 0 then
    a.epoch, a.since, a.stamp = ARGV[#ARGV], digits(math.max(p.now, p.lost + 1)), rolledBack and stamp or a.stamp
  end
  p.heard, p.heardText = p.now, p.heardText or digits(p.now)
  a.heard, a.beat, a.changed = p.heardText, beat - a.beat > 0 and beat or a.beat, true
  return a
end

-- forgetOverdue drops the keys that nobody has looked at for so long that their queues
-- have expired. Only epochs that began before then can have had places in those.
function partition.forgetOverdue()
  local p, limit = partition, partition.now - ADDRESS_MEMORY
  if p.firstDue and p.firstDue - limit <= 0 and call('ZREMRANGEBYSCORE', p.key, '(0', digits(limit)) > 0 then
    p.lost, p.changed = digits(math.max(p.lost + 0, limit)), true
  end
end

-- save writes what the script has changed, and keeps the set from expiring.
function partition.save()
  local p = partition
  local prolongs = p.expiry - p.now < PARTITION_LIFE - PARTITION_SLACK
  if prolongs then
    p.expiry = digits(p.now + PARTITION_LIFE)
  end
  local header = (prolongs or p.changed) and 'h' .. p.expiry .. ' ' .. p.lost .. ' ' .. p.began .. ' ' .. p.grace or p.header
  local heard = '-' .. (p.heardText or digits(p.heard))
  -- A removal goes first. It needs no memory, and after it a full server accepts any write.
  for name, a in pairs(p.addresses) do
    if a.changed then
      local record = 'a' .. sub(name, 1, ADDRESS_CHECK) .. ' ' .. a.heard .. ' ' .. a.beat .. ' ' .. a.epoch .. ' ' .. a.since .. ' ' .. a.stamp
      call('ZREM', p.key, a.record or record)
      call('ZADD', p.key, heard, header, a.number, record)
    end
  end
  if header ~= p.header then
    call('ZREM', p.key, header)
    call('ZADD', p.key, heard, header)
    call('ZREM', p.key, p.header or '') -- last, since an empty set would lose its expiry
  end
  if prolongs then
    call('PEXPIRE', p.key, 'PARTITION_LIFE')
  end

  -- A new address clears away the forgotten ones among its next few neighbours.
  -- Numbers are spread evenly, so the forgotten never come to outnumber the others.
  local after = p.newcomer
  for _ = 1, after and 4 or 0 do
    local rows = call('ZRANGEBYSCORE', p.key, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
    if rows[1] and p.now - (match(rows[1], '^a%w* (%d+)') or 0) >= ADDRESS_MEMORY then
      call('ZREMRANGEBYSCORE', p.key, rows[2], rows[2])
    end
    after = rows[2] or END_OF_TIME
  end
end
