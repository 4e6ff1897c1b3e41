-- The script's part in the lock delay: it finds out which server it runs on, and
-- grants only if the client has listed that server as open. delay.go makes the list.
--
-- ARGV[4] is empty if the delay is off. Otherwise it has, with no separators:
--
--   when to look  "0" only before a hand-off, "1" first of all, or "2" first of all
--                 and at the eviction policy too
--   the ends      "a" if the script is to add to the set of eviction.lua, "u" if it
--                 only updates what is there, and "-" if it does without that key
--   a fence       one that the counter has reached, if INFO is refused; or nothing
--   " ID+P" ...   each server that the client knows: "+" if it is open and "-" if
--                 not, and P is its eviction policy
--
-- A server's ID is the start of its replication ID, which is new after each restart
-- and each promotion.

local UNIDENTIFIED = 'unknown' -- the ID of every server that refuses INFO
local ALL_KEYS = 'a' -- the policy under which nothing is granted

local serverID, serverPolicy -- nil unless the client has listed the server
local isOpen = ARGV[4] == '' or nil -- nil until the script has looked

-- lookAtServer sets the three variables above. If the client has yet to judge the
-- server, it returns a description for verdict.go.
local function lookAtServer()
  local id, info = UNIDENTIFIED, ''
  -- Each denied command goes to the ACL's log, so ask first if it was denied before.
  if not find(ARGV[4], UNIDENTIFIED, 1, true) or select(2, pcall(redis.acl_check_cmd, 'INFO', 'server')) then
    local reply = try('INFO', 'replication')
    if type(reply) == 'string' then
      local _, last = find(reply, 'master_replid:', 1, true)
      id, info = last and sub(reply, last + 1, last + 16) or id, reply
    elseif not reply or find(reply.err, 'is not supported', 1, true) then
      isOpen = true -- miniredis, which has no earlier life to forget
      return
    end
  end

  local _, last = find(ARGV[4], id, 3, true)
  local listed = last and sub(ARGV[4], last + 2, last + 2)
  local policy, lostData = listed, false
  if id == UNIDENTIFIED then
    policy = 'v' -- the worst that locks can work under
    -- The one sign of lost data is a counter that has gone back. A replica's may
    -- merely be behind, and a replica refuses even a write that changes nothing.
    local reached = match(ARGV[4], '^..(%d+)')
    if reached and (tonumber(call('GET', KEYS[1]) or 0) or 0) < tonumber(reached) then
      local reply = try('ZREMRANGEBYSCORE', KEYS[1], '1', '0')
      lostData = type(reply) ~= 'table' or not find(reply.err, 'READONLY', 1, true)
    end
  elseif not listed or listed == ALL_KEYS or sub(ARGV[4], 1, 1) == '2' then
    local memory = call('INFO', 'memory')
    local name = find(memory, '\nmaxmemory:0\r', 1, true) and 'noeviction' or match(memory, 'maxmemory_policy:(%a+)')
    policy = name == 'noeviction' and 'n' or name == 'allkeys' and ALL_KEYS or 'v'
  end

  -- A replica has its master's ID, or its old one until it has synchronized. So it must
  -- not be judged, nor answer a heartbeat. It refuses grants itself.
  local known = policy == listed and not lostData
  if (not known or sub(ARGV[4], 1, 1) == '2') and find(info, 'role:slave', 1, true) then
    isOpen = true
    return
  elseif known then
    serverID, serverPolicy = id, policy
    isOpen = policy ~= ALL_KEYS and sub(ARGV[4], last + 1, last + 1) == '+'
    return
  end
  isOpen = false
  local server = id ~= UNIDENTIFIED and call('INFO', 'server') or ''
  local previous = match(info, 'master_replid2:(%x+)') or '0'
  return table.concat({
    '?', id, policy, lostData and '1' or '0', find(previous, '[^0]') and sub(previous, 1, 16) or '-',
    sub(match(server, 'run_id:(%x+)') or id, 1, 16), match(server, 'tcp_port:(%d+)') or '0',
    match(server, 'uptime_in_seconds:(%-?%d+)') or '-',
    match(server, 'server_time_usec:(%d+)') or format('%.0f', serverMicros() or 0),
  }, ' ')
end

-- mayGrant comes before every new lease or claim.
local function mayGrant()
  if isOpen == nil then
    lookAtServer()
  end
  return isOpen
end

-- Nothing runs on a server that the client has yet to judge.
if sub(ARGV[4], 1, 1) > '0' then
  local description = lookAtServer()
  if description then
    return description
  end
end

