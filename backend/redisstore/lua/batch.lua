-- Runs a batch of operations, and returns a line for each. If the script has looked
-- at the server, a line before those names it. A line starts with "+" if its operation
-- has left a hand-off unfinished.
--
-- ARGV[3] is the plan. For each run of like operations it has "NAME COUNT KEYS
-- ARGUMENTS ", where the last two are those of one operation. The keys and
-- arguments follow in that order.

local READONLY = "READONLY You can't write against a read only replica."
local RUN, firstKey, firstArg = '(%a+) (%d+) (%d) (%d) ()', hasEndsKey and 3 or ARGV[2] == '' and 1 or 2, 5

local count, settled, k, a, at = 0, 0, firstKey, firstArg, 1
while at <= #ARGV[3] do
  local name, n, keys, args, next = match(ARGV[3], RUN, at)
  n = tonumber(n)
  if shortCuts[name] then
    -- If it fails, the operations meet the error one by one below.
    local ok, done = pcall(shortCuts[name], count + 1, count + n, k, a, args)
    settled = settled + (ok and done or 0)
  end
  count, k, a, at = count + n, k + n * keys, a + n * args, next
end

if settled < count then
  k, a = firstKey, firstArg
  local i = 0
  for name, n, keys, args in string.gmatch(ARGV[3], RUN) do
    keys, args = tonumber(keys), tonumber(args)
    for _ = 1, tonumber(n) do
      i = i + 1
      local ok, line = true, lines[i]
      if not line and (name == 'check' or name == 'lock' and isOpen and not memoryFull) then
        -- If it fails, the full operation meets the error again.
        ok, line = pcall(tryContended, name, k, a, args)
      end
      if not ok or not line then
        if not run then
          run, waiting = defineWaiting()
        end
        ok, line = run(i, name, k, keys, a, args)
      end
      if not lines[i] then
        if not ok then
          -- One operation's failure must not fail the others.
          line = 'E ' .. line
          if find(line, READONLY, 1, true) then
            -- Nothing was written. Clients look for this error, to drop their
            -- connection to a master that has become a replica.
            return { err = READONLY }
          end
        end
        -- A line with a newline in it says how long it is.
        lines[i] = find(line, '\n', 1, true) and '$' .. #line .. ' ' .. line or line
        replyBytes = replyBytes + #line
      end
      k, a = k + keys, a + args
    end
  end
end

if fenceText then
  -- This fails only where the write of the grant failed too.
  fenceText = not try('SET', KEYS[1], fenceText).err and fenceText
end
if waiting and waiting.now then
  pcall(waiting.save) -- this too fails only where the server refuses every write
end
if unfinished then
  for i in pairs(unfinished) do
    lines[i] = '+' .. lines[i]
  end
end
if leaseEnds then
  leaseEnds.save()
end
local reply = count == 1 and lines[1] or table.concat(lines, '\n')
if serverID == UNIDENTIFIED and fenceText then
  serverID = serverID .. ' ' .. fenceText
end
return serverID and '@' .. serverID .. '\n' .. reply or reply
