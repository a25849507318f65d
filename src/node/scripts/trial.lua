-- Tries each command that locking needs, in a form that changes nothing.
--
-- KEYS[1]  the namespace's hash
-- ARGV[1]  '1' to try the commands for plain keys too
--
-- Reply: each command that failed, followed by its error.

local key, failed = KEYS[1], {}
-- No namespace has a space in its name.
local nothing = key .. ' trial'

local function try(command, target, ...)
  local reply = redis.pcall(command, target, ...)
  local err = type(reply) == 'table' and reply.err
  -- A user may well be kept to its own keys.
  if err and not (target == nothing and string.find(err, ' key')) then
    table.insert(failed, command)
    table.insert(failed, err)
  end
end

-- It comes first, as only a script's first write is refused for lack of memory.
try('HSET', key, '', '')
try('HDEL', key, '')
try('HSCAN', key, 0, 'COUNT', 1)
try('UNLINK', nothing)
try('PUBLISH', 'redfence:trial', '')
if ARGV[1] == '1' then
  try('GET', nothing)
  try('SET', nothing, '', 'XX')
  try('DEL', nothing)
end
return failed
