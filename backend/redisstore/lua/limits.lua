-- The least limit of a set whose holders of permits have different limits. A few more
-- members find it without going through the holders:
--
--   "resized"                 0, once the limits have differed
--   "since:FIRST:LIMIT:LAST"  0. The holders with fences below FIRST came before then, and
--                             have LIMIT. Those from FIRST to LAST are in the index.
--   "limit:FENCE"             the index: in order of the holder's limit, below every fence
--
-- Older releases read only "resized". They take a holder with no "grant" member to have
-- the header's limit, which is never more than its own. Holders enter the index in order
-- of their fences, and so it also comes to have those that older releases admitted.

local INDEX_BAND, INDEX_STEP = -2 ^ 62, 1024 -- scores down there are 512 apart
local INDEX_END = digits(INDEX_BAND / 2)
local ENDED_LIMIT = 16 -- ended leases that one search passes over

-- note records how far the index goes, and adds members with it. It reports whether it
-- could: a replica or a full server refuses, and then the limit merely stays low.
local function note(lock, last, members)
  local since = lock.resized
  local member = 'since:' .. since.first .. ':' .. digits(since.limit) .. ':' .. last
  if type(try('ZADD', lock.key, '0', 'resized', '0', member, unpack(members))) == 'table' then
    return false
  elseif since.member and since.member ~= member then
    call('ZREM', lock.key, since.member)
  end
  since.member, since.last = member, last
  return true
end

-- catchUp indexes a page of the newest holders, and reports whether the index is complete.
local function catchUp(lock)
  local last, page, members = lock.resized.last, steps > 0 and 384 or 12, {}
  local rows = call('ZRANGE', lock.key, '(-' .. last, digits(1 - 2 ^ 53), 'BYSCORE', 'REV', 'LIMIT', '0', digits(page))
  for i = 1, #rows - (#rows == page and 1 or 0) do
    local holder = parseRecord(rows[i], rows[i + 1])
    if holder then
      members[#members + 1] = digits(INDEX_BAND + INDEX_STEP * (holder.limit or lock.mode))
      members[#members + 1] = 'limit:' .. holder.fence
      last = holder.fence
    end
  end
  steps = steps - #rows / 8
  return (#members == 0 or note(lock, last, members)) and #rows < page
end

-- hasEarlyHolder reports whether a holder from before the limits differed may be left.
local function hasEarlyHolder(lock)
  local rows = call('ZRANGEBYSCORE', lock.key, '(-' .. lock.resized.first, '(0', 'LIMIT', '0', 3 * ENDED_LIMIT)
  for _, row in ipairs(rows) do
    if sets.standing(lock, parseRecord(row)) then
      return true
    end
  end
  return #rows == 3 * ENDED_LIMIT
end

-- leastIndexed returns a limit that no holder in the index is under, or nil if it has none.
local function leastIndexed(lock)
  local rows = call('ZRANGEBYSCORE', lock.key, '-inf', INDEX_END, 'WITHSCORES', 'LIMIT', '0', ENDED_LIMIT)
  for i = 1, #rows, 2 do
    local fence = sub(rows[i], #'limit:' + 1)
    if i == 2 * ENDED_LIMIT - 1 or sets.withFence(lock, fence) then
      return (tonumber(rows[i + 1]) - INDEX_BAND) / INDEX_STEP
    end
    limits.forget(lock, fence)
  end
end

function limits.forget(lock, fence)
  try('ZREM', lock.key, 'limit:' .. fence)
end

-- raise lets the set's limit rise when the holders that had the least have gone.
function limits.raise(lock)
  if not catchUp(lock) then
    return
  end
  local least = leastIndexed(lock) or math.huge
  if least > lock.resized.limit and hasEarlyHolder(lock) then
    least = lock.resized.limit
  end
  if least > lock.mode and least < math.huge then
    lock.mode = least
    try('ZADD', lock.key, digits(-least), HEADER)
  end
end

-- load is for a set that has "resized". If an older release wrote that, the index is empty.
function limits.load(lock)
  local marks = call('ZRANGEBYSCORE', lock.key, '0', '0')
  local member, first, limit, last = match(marks[#marks] or '', '^(since:(%d+):(%d+):(%d+))$')
  lock.resized = { member = member, first = first or '0', limit = tonumber(limit or 0), last = last or '0' }
  limits.raise(lock)
end

-- admit comes before a holder with this fence joins, whose limit is not the set's.
function limits.admit(lock, limit, fence)
  if not lock.resized then
    lock.resized = { first = fence, limit = lock.mode }
    note(lock, digits(fence - 1), {})
  elseif limit < lock.mode then
    catchUp(lock) -- while the header still says what the newest holders' limit is
  end
  lock.mode = min(lock.mode, limit)
end
