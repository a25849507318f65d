-- Replaces a node's record, if it is still the one that the client saw.
--
-- KEYS[1]  the namespace's hash
-- ARGV     1 the revision that the client saw, or '' for none; 2 the new revision; 3 the record;
--          4 the gate, which the lock script compares; 5 the format; 6 the writer's name, if any;
--          7 a token to raise the floor to; 8 '1' to empty the node of all but its tokens
--
-- Reply: 1 if the record was written, 0 if it had changed.

local key = KEYS[1]
local revision, gate, tokens = unpack(redis.call('HMGET', key, 'revision', 'gate', 'tokens'))
if (revision or '') ~= ARGV[1] then return 0 end

local time = redis.call('TIME')
local now = string.format('%.0f', time[1] * 1000000 + time[2])
local floor, highest = 0, 0
if tokens then floor, highest = struct.unpack('<dd', tokens) end
floor = math.max(floor, tonumber(ARGV[7]))

if ARGV[8] == '1' then
  floor = math.max(floor, highest)
  redis.call('UNLINK', key)
else
  -- A first write that cannot grow memory lets a full node take part in a change of roster.
  redis.call('HDEL', key, '')
end
redis.call('HSET', key, 'revision', ARGV[2], 'record', ARGV[3], 'gate', ARGV[4], 'format', ARGV[5],
  'tokens', struct.pack('<dd', floor, math.max(floor, highest)))
if ARGV[6] ~= '' then redis.call('HSET', key, 'writer', ARGV[6], 'written', now) end
if gate ~= ARGV[4] then redis.call('HSET', key, 'since', now) end
return 1
