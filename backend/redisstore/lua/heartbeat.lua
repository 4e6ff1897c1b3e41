-- The script of a waiting client's heartbeat. It is apart from the main script because
-- a Cluster gets one for every slot with waiters, so each microsecond counts. This part
-- settles the usual case. mail.lua settles any other, and due.lua follows either.
--
-- ARGV[1..4]  the address, its number, the beat and the stamp; the number is empty to
--             ask only for due keys
-- ARGV[5]     hand out the keys that were due at this time: "now", a time, or "-" for none
-- ARGV[6]     "TOKEN ATTEMPT " for each wake-up that the client has received
--
-- The reply is "EPOCH MORE", then "w WAKE" for each wake-up. If keys are due, "t TIME"
-- and then "k DUE KEY" for each follow. WAKE and KEY have their lengths before them.

local key, reply = KEYS[#KEYS], nil
local now, rows = routineClock()
local firstDue = now and tonumber(rows[4])
if firstDue and firstDue > now - ADDRESS_MEMORY and ARGV[2] ~= '' then
  local epoch, _, old, new, heard = routineHear(now, rows, ARGV[1], ARGV[2], ARGV[3], ARGV[4])
  -- ZREM is a first write that a full server accepts. A replica refuses it.
  if epoch and try('ZREM', key, old) == 1 then
    call('ZADD', key, heard, rows[1], ARGV[2], new)
    reply = epoch .. ' 0'
  end
end
