-- The end of a heartbeat: it hands out the keys that are due, and replies.

-- A time that is yet to come is from a partition that has since been lost. By that time
-- every key would be due, however often it was advanced.
local upTo = ARGV[5] == 'now' and now or tonumber(ARGV[5])
if not upTo or upTo > now or not firstDue or firstDue > upTo then
  return reply
end

-- Each key is put off for a moment, so that other clients do not advance it too.
local later, keys = format('%.0f', now + PUT_OFF), { reply, format(' t %.0f', upTo) }
rows = call('ZRANGEBYSCORE', key, '(0', format('%.0f', upTo), 'WITHSCORES', 'LIMIT', '0', 'DUE_PAGE')
for i = 1, #rows, 2 do
  keys[#keys + 1] = format(' k %.0f %d ', tonumber(rows[i + 1]), #rows[i] - 1) .. sub(rows[i], 2)
  rows[i + 1] = rows[i]
  rows[i] = later
end
if rows[1] then
  call('ZADD', key, unpack(rows))
end
return table.concat(keys)
