-- The storage fence for Redis, format 1. All of it is one hash with no TTL:
--   format, floor    numbers
--   :<name>          "<writer> <highest> <when last entered, in microseconds>"
--
-- KEYS[1]  the hash
-- ARGV     'install'                                                       -> 'ok', 0, 0, {}
--          'prune', idle microseconds, cursor                              -> 'ok', pruned, 0, {cursor}
--          'run', token, shared, count, names..., (count, arguments...)... -> 'ok', 0, 0, {replies}
-- Refusals, which change nothing:
--          'missing'  'format', found  'stale', index of the name from 0, mark  'writes'

local fence, verb = KEYS[1], ARGV[1]

local function reply(outcome, first, second, rest)
  return { outcome, first or 0, second or 0, rest or {} }
end

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local function parse(marks)
  local writer, highest, entered = string.match(marks, '^(%d+) (%d+) (%d+)$')
  return tonumber(writer), tonumber(highest), tonumber(entered)
end

local meta = redis.call('HMGET', fence, 'format', 'floor')
local format, floor = tonumber(meta[1]), tonumber(meta[2])
if not format then
  if verb ~= 'install' then return reply('missing') end
  redis.call('HSET', fence, 'format', 1, 'floor', 0)
elseif format ~= 1 then
  return reply('format', format)
end
if verb == 'install' then return reply('ok') end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

if verb == 'prune' then
  local cutoff, pruned = now - ARGV[2], 0
  local page = redis.call('HSCAN', fence, ARGV[3], 'MATCH', ':*', 'COUNT', 256)
  local idle = {}
  for i = 1, #page[2], 2 do
    local _, highest, entered = parse(page[2][i + 1])
    -- A mark from the future stays: in the floor, it would refuse every new name.
    if math.max(highest, entered) <= cutoff then
      idle[#idle + 1] = page[2][i]
      floor = math.max(floor, highest)
    end
  end
  if #idle > 0 then
    -- A script has no rollback, so the floor rises before the marks go.
    redis.call('HSET', fence, 'floor', digits(floor))
    for _, field in ipairs(idle) do pruned = pruned + redis.call('HDEL', fence, field) end
  end
  return reply('ok', pruned, 0, { page[1] })
end

local token, shared, names = tonumber(ARGV[2]), ARGV[3] == '1', tonumber(ARGV[4])

local raised = {}
for i = 1, names do
  local field = ':' .. ARGV[4 + i]
  local marks = redis.call('HGET', fence, field)
  local writer, highest = floor, floor
  if marks then writer, highest = parse(marks) end
  local seen = shared and writer or highest
  if token < seen then return reply('stale', i - 1, seen) end
  if not shared then writer = token end
  raised[field] = string.format('%.0f %.0f %.0f', writer, math.max(highest, token), now)
end

local function only_reads(command)
  local about = redis.call('COMMAND', 'INFO', command)[1]
  for _, flag in ipairs(about and about[3] or {}) do
    if flag.ok == 'readonly' then return true end
  end
  return false
end

local commands, at = {}, 5 + names
while at <= #ARGV do
  local last = at + ARGV[at]
  if shared and not only_reads(ARGV[at + 1]) then return reply('writes') end
  commands[#commands + 1] = { at + 1, last }
  at = last + 1
end

for field, marks in pairs(raised) do redis.call('HSET', fence, field, marks) end
local replies = {}
for i, command in ipairs(commands) do
  replies[i] = redis.call(unpack(ARGV, command[1], command[2]))
end
return reply('ok', 0, 0, replies)
