-- Picks the next few names to check for expired entries. The cursor is kept on the node, so that
-- short-lived clients add up to whole passes, and many clients sweep no more than one does.
--
-- KEYS[1]  the namespace's hash
-- ARGV     1 how many microseconds to leave between two sweeps; 2 about how many names to pick
--
-- Reply: field names. There are none if the last sweep was too recent.

local key = KEYS[1]
local gate, sweep, watched = unpack(redis.call('HMGET', key, 'gate', 'sweep', 'watched'))
if not gate then return {} end

local time = redis.call('TIME')
local now, swept, cursor = time[1] * 1000000 + time[2], 0, '0'
if sweep then swept, cursor = struct.unpack('<dBc0', sweep) end
if now >= swept and now - swept < tonumber(ARGV[1]) then return {} end

local page, names = redis.call('HSCAN', key, cursor, 'COUNT', ARGV[2]), {}
for i = 1, #page[2], 2 do
  local field = page[2][i]
  if string.find(field, '^[:~]') then names[#names + 1] = field end
end

-- Starting with an HDEL lets a node that is out of memory be swept.
redis.call('HDEL', key, watched and struct.unpack('<d', watched) < now and 'watched' or '')
redis.call('HSET', key, 'sweep', struct.pack('<dBc0', now, #page[1], page[1]))
return names
