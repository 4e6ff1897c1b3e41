-- Writing arguments, replies and errors.

-- digits formats a whole number. Lua's own conversion keeps only 14 digits. "%d" is
-- the quickest, but has only 32 bits on some servers.
local function digits(n)
  return format(n < 2 ^ 31 and n > -2 ^ 31 and '%d' or '%.0f', n)
end

-- text puts the length before a field that may have any bytes.
local function text(bytes)
  return format('%d ', #bytes) .. bytes
end

-- callWithAll is call for more arguments than Lua can unpack. It keeps pairs together.
local function callWithAll(command, key, args)
  for i = 1, #args, 1000 do
    call(command, key, unpack(args, i, math.min(i + 999, #args)))
  end
end

-- errorText returns the message of a failure that pcall has caught, with its code
-- first. Redis 6.2 puts a place in the script before the code.
local function errorText(failure)
  local message = type(failure) == 'table' and failure.err or tostring(failure)
  return match(message, '^@user_script: %d+: %-(.-)%s*$') or message
end
