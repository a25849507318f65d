-- Reads every field at once, works out all changes, and writes last: a script has no rollback.

local REFUSED, LEARNER, READY = 0, 1, 2
local GATE, TOKENS, WATCHED, SESSION = 1, 2, 3, 4

names = {
  'gate', 'tokens', 'watched', '~' .. client,
  unpack_from('<' .. string.rep('Hc0', name_count), batch, cursor),
}
cursor = table.remove(names)
local values = call('HMGET', key, unpack(names))

local phase = READY
if values[GATE] ~= ARGV[1] then
  phase = values[GATE] == ARGV[1] .. ' learner' and LEARNER or REFUSED
  copying = true
end
-- A client that reconnected has shut out whatever was stalled on its older connection.
if phase == REFUSED or values[SESSION] and decode(values[SESSION])[1].seq > seq then
  return pack('<Bdd', REFUSED, now, 0)
end
floor, highest = unpack_from('<dd', values[TOKENS])

local reply, runs = { '' }, 1
local changed, changes = {}, 0
local events, channel
if values[WATCHED] then
  local watched_until
  watched_until, channel = unpack_from('<dBc0', values[WATCHED])
  events = watched_until > now and {}
end

-- Applies an operation to names[from] to names[to]. Names with equal entries get equal results,
-- so each run of them is worked out once. That is what makes a batch cheap.
local function run(op, from, to)
  local values, mirrored = values, plain == 1 and from > SESSION
  while from <= to do
    local old, upto = values[from], from
    while upto < to and values[upto + 1] == old and not mirrored do upto = upto + 1 end
    first, last = from, upto
    local ok, new, answer, number, place = pcall(mirrored and apply_with_plain_key or apply, op, old)
    if not ok then new, answer = old, FAILED end
    if new ~= old then
      for i = from, upto do values[i] = new end
      changed[changes + 1], changed[changes + 2], changes = from, upto, changes + 2
      for i = from, events and upto or 0 do
        local before, after = old or '', new or ''
        events[#events + 1] =
          pack('<Hc0I4c0I4c0', #names[i], names[i], #before, before, #after, after)
      end
    end
    if from > SESSION then
      runs = runs + 1
      reply[runs] = pack('<HBdH', upto - from + 1, answer, number or 0, place or 0)
    end
    from = upto + 1
  end
end

local only_asks = true
while cursor <= #batch do
  local kind, from, size, serial, asked_in, mode, permit, count, ticket, token, since, ttl, payload,
    after = unpack_from('<BHHdI4BHHddddI4c0', batch, cursor)
  cursor, only_asks = after, only_asks and kind == ASK
  if phase == READY or kind <= RELEASE then
    run({
      kind = kind, serial = serial, epoch = asked_in, mode = mode, permit = permit, count = count,
      ticket = ticket, token = token, since = since, ttl = ttl, payload = payload,
    }, SESSION + from + 1, SESSION + from + size)
  end
end
if resumed == 1 then
  -- The mark is an entry like any other, so that it expires and is swept like one.
  run({
    kind = RENEW, serial = 0, epoch = 0, mode = EXCLUSIVE, permit = 0, count = 0, ticket = 0,
    token = 0, since = 0, ttl = horizon, payload = '',
  }, SESSION, SESSION)
end

local gone, gone_count, set, set_count = {}, 0, {}, 0
do
  local names, values = names, values
  for k = 1, changes, 2 do
    for i = changed[k], changed[k + 1] do
      local name, value = names[i], values[i]
      if value then
        set[set_count + 1], set[set_count + 2], set_count = name, value, set_count + 2
      else
        gone_count = gone_count + 1
        gone[gone_count] = name
      end
    end
  end
end
local tokens = pack('<dd', floor, highest)
if tokens ~= values[TOKENS] then
  set[set_count + 1], set[set_count + 2], set_count = 'tokens', tokens, set_count + 2
end

-- Out of memory, a script is refused only if its first write can grow memory. Starting with an
-- HDEL, if need be of nothing, lets holders renew and release.
if gone_count > 0 then
  call('HDEL', key, unpack(gone))
elseif set_count > 0 and not only_asks then
  call('HDEL', key, '')
end
if set_count > 0 then call('HSET', key, unpack(set)) end
if events and events[1] then
  redis.pcall('PUBLISH', channel, pack('<ddd', now, lower, floor) .. table.concat(events))
end

reply[1] = pack('<Bdd', phase, now, floor)
return table.concat(reply)
