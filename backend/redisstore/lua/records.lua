-- A script of its own, which shares what clients have seen of servers; see records.go.
--
-- The last key is a sorted set of records, each scored by when it was first seen.
-- The arguments are pairs of such a time and a record to add. The reply has a line
-- for each record in the set, with its time first.

local LIMIT = 256
local key = KEYS[#KEYS]

redis.call('ZREMRANGEBYSCORE', key, '1', '0') -- a first write that a full server accepts
for i = 1, #ARGV, 2 do
  local seen = redis.call('ZSCORE', key, ARGV[i + 1])
  if not seen or tonumber(seen) > tonumber(ARGV[i]) then
    redis.call('ZADD', key, ARGV[i], ARGV[i + 1])
  end
end

local rows, lines = redis.call('ZRANGE', key, '0', '-1', 'WITHSCORES'), {}
for i = 1, #rows, 2 do
  if #rows - i > 2 * LIMIT then
    redis.call('ZREM', key, rows[i])
  else
    lines[#lines + 1] = string.format('%.0f ', tonumber(rows[i + 1])) .. rows[i]
  end
end
return table.concat(lines, '\n')
