-- What the operations ask of the server, whichever key they work on.

local max, min = math.max, math.min

-- steps is how many more holders and waiters this script may go through. The
-- operations that meet many stop when it runs out, and go on in a later script.
local steps = 256

-- isTooHeavy reports whether work on a holder or a request, which takes steps for
-- each of its permits, must be left to a later script.
local function isTooHeavy(holder)
  return steps <= 0 and holder and holder.weight > 1
end

-- assertMaster makes a write that changes nothing and needs no memory. A
-- replica refuses it, and after it a full server accepts any write.
local function assertMaster(key)
  local reply = try('ZREMRANGEBYSCORE', key, '1', '0')
  if type(reply) == 'table' and not find(reply.err, 'WRONGTYPE', 1, true) then
    error(reply, 0)
  end
end

-- lost is the answer for a token that has no lease. A replica may lack a lease
-- that its master has, so on a replica this fails instead.
local function lost(key)
  assertMaster(key)
  return LOST
end

-- assertMemory refuses a new lease or place if the server was full when the script began.
local function assertMemory()
  if memoryFull then
    error("OOM command not allowed when used memory > 'maxmemory'.", 0)
  end
end

-- publish may fail, as for a user with no channels. Timers back every message.
local function publish(channel, message)
  try('PUBLISH', ARGV[1] .. channel, message)
end

-- Redis defines a script's functions anew for every call, which can take longer
-- than running them. So script.go wraps the parts that an exclusive
-- lock does without, and need defines one of those. Each fills a table below.
local onDemand, operations, sets, limits, once = {}, {}, {}, {}, {}

local function need(part)
  local define = onDemand[part]
  if define then
    onDemand[part] = nil
    define()
  end
end
