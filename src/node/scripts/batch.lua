-- Reads every field at once, works out all changes, and writes last: a script has no rollback.

local REFUSED, LEARNER, READY, OUTDATED = 0, 1, 2, 3
local GATE, TOKENS, LAPSED, WATCHED, SESSION = 1, 2, 3, 4, 5
local CROWD_BYTES = 16384

names = {
  'gate', 'tokens', 'lapsed', 'watched', '~' .. client,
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
if phase == REFUSED or values[SESSION] and select(3, unpack_from(ENTRY, values[SESSION])) > seq then
  return pack('<BddB', REFUSED, now, 0, 0)
end
floor, highest = unpack_from('<dd', values[TOKENS])
if values[LAPSED] then lapsed = unpack_from('<d', values[LAPSED]) end
local lapsed_before = lapsed
-- A lease that ran out here while the request was on its way may have been renewed elsewhere, on
-- copies that lie beside the request's earlier grants. Only a fresh request can tell (P1).
local outdated = sent_at < lapsed or sent_at > now

if resumed == 1 then
  -- The mark is an entry like any other, so that it expires and is swept like one.
  batch = batch .. pack(OP, RENEW, -1, 1, 0, 0, EXCLUSIVE, HINTS, 0, 0, 0, 0, 0, horizon, 0, '')
end

local events, channel
if values[WATCHED] then
  local watched_until
  watched_until, channel = unpack_from('<dBc0', values[WATCHED])
  events = watched_until > now and {}
end

local reply, runs, changed, changes = { '', '' }, 1, { 0, 0 }, 0
local only_asks, trouble, apply_to_lock, apply_to_mark = true, ''
while cursor <= #batch do
  local kind, from, size, serial, asked_in, mode, hears, permit, count, ticket, token, since, ttl,
    payload, after = unpack_from(OP, batch, cursor)
  if listening == 0 then hears = DEAF end
  cursor, only_asks, from = after, only_asks and kind == ASK, SESSION + from + 1
  local to, op = (phase == READY or kind <= RELEASE) and from + size - 1 or 0

  -- Names with equal entries get equal results, so each run of them is worked out once.
  while from <= to do
    local old, upto = values[from], plain == 1 and from or to
    for i = from + 1, upto do
      if values[i] ~= old then
        upto = i - 1
        break
      end
    end

    -- Two short cuts give what the rules would, for a name that nobody else wants.
    local new, answer, number, place
    if plain == 1 then
      -- No short cut.
    elseif kind == ASK and not old then
      new = pack(ENTRY, #client, client, serial, seq, asked_in, GRANTED, mode, hears, permit,
        count, ticket, token, since, now + ttl, upper + ttl, #payload, payload)
      answer, number, highest = DONE, permit, max(highest, token)
    elseif kind == RELEASE and old and ttl == 0 and not copying then
      local ok, who, its_serial, _, _, state, _, _, _, _, _, its_token, _, _, _, _, past =
        pcall(unpack_from, ENTRY, old)
      if ok and past > #old and who == client and its_serial == serial and state <= HELD then
        new, answer, floor = false, DONE, max(floor, its_token)
      end
    end

    -- A node that has fallen behind puts off those who join a crowd, or it would never catch up.
    if kind == ASK and now > late_at and old and #old > CROWD_BYTES then
      new, answer, number, place = old, CONTESTED, horizon, math.floor(#old / 1000)
    end

    if not answer then
      if not apply_to_lock then
        -- Redis runs a script from the top on every call, and defining the rules costs more than
        -- most batches do. So their text is put in here, where only a batch that needs them gets.
        --[[RULES]]
        apply_to_lock, apply_to_mark = plain == 1 and apply_with_plain_key or apply, apply
      end
      op = op or {
        kind = kind, serial = serial, epoch = asked_in, mode = mode, hears = hears, permit = permit,
        count = count, ticket = ticket, token = token, since = since, ttl = ttl, payload = payload,
      }
      first, last = from, upto
      local ok
      ok, new, answer, number, place = pcall(from > SESSION and apply_to_lock or apply_to_mark, op, old)
      if not ok then
        trouble = string.sub(type(new) == 'table' and new.err or new, 1, 255)
        new, answer, offers = old, FAILED, nil
      end
    end

    if new ~= old then
      for i = from, upto do values[i] = new end
      changed[changes + 1], changed[changes + 2], changes = from, upto, changes + 2
      for i = from, events and upto or 0 do
        local before, after = old or '', new or ''
        events[#events + 1] =
          pack('<Hc0I4c0I4c0', #names[i], names[i], #before, before, #after, after)
      end
    end
    runs = runs + 1
    reply[runs], from = pack('<HBdH', upto - from + 1, answer, number or 0, place or 0), upto + 1
  end
end

local gone, gone_count, set, set_count = { '' }, 0, { '', '', '', '' }, 0
for k = 1, changes, 2 do
  for i = changed[k], changed[k + 1] do
    local value = values[i]
    if value then
      set_count = set_count + 2
      set[set_count - 1] = names[i]
      set[set_count] = value
    else
      gone_count = gone_count + 1
      gone[gone_count] = names[i]
    end
  end
end
local tokens = pack('<dd', floor, highest)
if tokens ~= values[TOKENS] then
  set[set_count + 1], set[set_count + 2], set_count = 'tokens', tokens, set_count + 2
end
if lapsed ~= lapsed_before then
  set[set_count + 1], set[set_count + 2], set_count = 'lapsed', pack('<d', lapsed), set_count + 2
end

-- Out of memory, a script is refused only if its first write can grow memory. Starting with an
-- HDEL, if need be of nothing, lets holders renew and release.
if gone_count > 0 or set_count > 0 and not only_asks then call('HDEL', key, unpack(gone)) end
if set_count > 0 then call('HSET', key, unpack(set, 1, set_count)) end
for i = 1, offers and #offers or 0, 2 do redis.pcall('PUBLISH', offers[i], offers[i + 1]) end
if events and events[1] then
  redis.pcall('PUBLISH', channel, pack('<ddd', now, lower, floor) .. table.concat(events))
end

if phase == READY and outdated then phase = OUTDATED end
reply[1] = pack('<BddBc0', phase, now, floor, #trouble, trouble)
return table.concat(reply)
