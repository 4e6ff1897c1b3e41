-- The record of Once. This follows machine/once.go. It is three keys, which follow one
-- another from index k:
--
--   the record  the token that wrote it, and then the fingerprint if there is one
--   the value   the same, ":" and the value
--   the found   the tokens that a record found in the queue, each scored by FOUND_BAND
--               plus when that ceases to count, on the partition's clock
--
-- A fingerprint has 64 digits and a token at most 64 characters, so the length tells
-- whether there is one. Older releases take the two together for a token.
--
-- A record may lapse before its waiters can ask. The other two keys outlast it,
-- and give those waiters the answer that they were due.
--
-- One script can name only so many waiters. If there are more, the found set also gets
-- "*", scored by a new fence. It stands for all who were refused by an earlier holder.

local FOUND_MS = 10000
local FOUND_BAND = -2 ^ 50 -- older releases take a positive score for a fence
local DONE = 'D '

-- parseWriter returns the token and the fingerprint of a record, or '-' if it has none.
local function parseWriter(record)
  if #record > 64 then
    return sub(record, 1, -65), sub(record, -64)
  end
  return record, '-'
end

local function dismissWaiters(found, queue, lingeringFence)
  partition.open()
  local members, ends = {}, digits(FOUND_BAND + partition.now + FOUND_MS)
  for _, w in ipairs(dismiss(queue, lastEnd(queue.key))) do
    members[#members + 1] = ends
    members[#members + 1] = w.token
  end
  queue.unfinished = queue.marks.done
  if queue.unfinished then
    members[#members + 1] = lingeringFence or nextFence()
    members[#members + 1] = '*'
  end
  if #members > 0 then
    call('ZREMRANGEBYSCORE', found, '-inf', digits(FOUND_BAND + partition.now))
    callWithAll('ZADD', found, members)
    call('PEXPIRE', found, FOUND_MS)
  end
end

-- If the holder lingers, its fence stands in for a new one: newcomers will know of
-- that holder too.
function once.record(k, token, remember, value, fingerprint, queue, lingeringFence)
  call('DEL', KEYS[k], KEYS[k + 1])
  call('SET', KEYS[k], token .. fingerprint, 'PX', digits(remember))
  if value ~= '' or fingerprint ~= '' then
    call('SET', KEYS[k + 1], token .. fingerprint .. ':' .. value, 'PX', digits(max(remember, FOUND_MS)))
  end
  if queue.first then
    dismissWaiters(KEYS[k + 2], queue, lingeringFence)
  end
end

-- recordAgain reports whether a release that is sent again finds its own record.
function once.recordAgain(k, token, remember)
  if parseWriter(call('GET', KEYS[k]) or '') ~= token then
    return false
  end
  call('PEXPIRE', KEYS[k], digits(remember)) -- a write for WAIT to cover
  call('PEXPIRE', KEYS[k + 1], digits(max(remember, FOUND_MS)))
  return true
end

-- wasFound reports whether w was waiting when a recent record was written.
local function wasFound(found, w)
  local highest = lastEnd(found)
  if not highest then
    return false
  elseif w.knownHolder ~= '0' and tonumber(w.knownHolder) < highest then
    return true
  end
  partition.open()
  return tonumber(call('ZSCORE', found, w.token) or FOUND_BAND) > FOUND_BAND + partition.now
end

-- done is the reply from a record, or from the last one if that has lapsed.
local function done(k, record, wantsValue)
  local stored = (wantsValue or not record) and call('GET', KEYS[k + 1]) or ''
  local _, last, writer = find(stored, '^(%w+):')
  record = record or writer or ''
  local _, fingerprint = parseWriter(record)
  -- The earliest release replaces a record and leaves the value.
  return DONE .. fingerprint .. ' ' .. text(wantsValue and writer == record and sub(stored, last + 1) or '')
end

-- answer is the reply to a request for Once, if the work is remembered for it.
function once.answer(k, lock, queue, w, holder)
  local record = call('GET', KEYS[k])
  if not record and not wasFound(KEYS[k + 2], w) then
    return nil
  elseif w.wantsValue and replyBytes > MAX_REPLY_BYTES then
    return AGAIN
  end
  queues.leave(queue, w.token)
  if holder then
    holders.drop(lock, holder)
  end
  handOff(lock, queue)
  return done(k, record, w.wantsValue)
end

-- result is the reply from a record that stands. A replica may lack one that its
-- master has, so it must not say that there is none.
function once.result(k)
  local record = call('GET', KEYS[k])
  if not record then
    assertMaster(KEYS[k])
    return OK
  end
  return replyBytes > MAX_REPLY_BYTES and AGAIN or done(k, record, true)
end
