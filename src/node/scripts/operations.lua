-- The operations. Each changes one name's entries, and returns an answer, a number and a place.
-- `freed`: something expired just now. `outsider`: a plain Redlock client has the name.

local function is_own(e, op)
  return e.serial == op.serial and e.client == client
end

-- Finds the caller's entry. It has several only if copies brought other permits along. Also
-- returns the answer to give if the request must not be carried out.
local function find_own(entries, op)
  local own, refusal
  for i = 1, #entries do
    local e = entries[i]
    if is_own(e, op) then
      if e.state == REVOKED or e.state == FREED then return e, IS_REVOKED end
      if e.state >= LINGERING then return e, op.kind == RELEASE and DONE or FAILED end
      -- A late request undoes nothing. A release is its owner's last, however late.
      if e.seq > seq and op.kind ~= RELEASE then refusal = FAILED end
      if not own or blocks(e) and e.permit == op.permit then own = e end
    end
  end
  return own, refusal
end

local function new_entry(op, state, old)
  local e = {
    client = client, serial = op.serial, seq = seq, epoch = op.epoch, state = state, mode = op.mode,
    listening = op.hears, permit = op.permit, count = op.count, ticket = op.ticket, token = 0,
    since = op.since, node_expiry = now + op.ttl, cluster_expiry = upper + op.ttl, note = op.payload,
  }
  if old then
    -- Only a release shortens an expiry.
    e.node_expiry = max(e.node_expiry, old.node_expiry)
    e.cluster_expiry = max(e.cluster_expiry, old.cluster_expiry)
  end
  return e
end

-- Queues the caller, and grants to it if its turn has come.
local function queue_up(entries, e, op, freed, outsider)
  insert(entries, e)
  local room = room_of(entries, outsider)
  local blocked = not fits(room, e)
  local called = serve(entries, room, e, freed)
  if blocks(e) then
    store_token(e, op.token)
    return DONE, e.permit
  end
  local place, frees_in, asked = prospect(entries, e, blocked)
  local contested = asked or called and not blocked
  -- An outsider tells nobody when it leaves.
  return contested and CONTESTED or IS_HELD, outsider and 0 or frees_in, place
end

local function call_next(entries, outsider, release)
  if entries[1] then serve(entries, room_of(entries, outsider), nil, nil, release) end
end

-- Whoever asks again has no use for its earlier grant. So it starts from the queue each time,
-- and thereby gives way to earlier tickets and to repairs.
local function ask(entries, op, freed, outsider)
  local own, refusal = find_own(entries, op)
  if refusal then return refusal end
  local size = 0
  for i = 1, #entries do
    local e = entries[i]
    if op.count > 0 and e.count > 0 and e.count ~= op.count and e.state <= REVOKED then
      return MISMATCH, e.count
    end
    size = size + size_of(e)
  end
  if not own and size >= limit then return FULL end
  if own then remove(entries, is_own, op) end
  local e = new_entry(op, WAITING, own)
  local answer, number, place = queue_up(entries, e, op, freed, outsider)
  local kept = answer == DONE and own and own.state == GRANTED and own.permit == e.permit
  return kept and KEPT or answer, number, place
end

-- A node counts if it still has the entry, even beside a copied rival. If not, the holder retakes
-- the name ahead of every waiter.
local function renew(entries, op, freed)
  local own, refusal = find_own(entries, op)
  if refusal then return refusal end
  if own then remove(entries, is_own, op) end
  local e = new_entry(op, WANTED, own)
  if not (own and blocks(own) and own.permit == op.permit) then
    return queue_up(entries, e, op, freed or own)
  end
  e.state = HELD
  store_token(e, op.token)
  insert(entries, e)
  call_next(entries)
  return DONE, e.permit
end

-- Unless the entry is to linger, the operation's token is for whoever comes next.
local function release(entries, op, _, outsider)
  local own, refusal = find_own(entries, op)
  if refusal then return refusal end
  if own then remove(entries, is_own, op) end
  if op.ttl > 0 then
    local e = new_entry(op, LINGERING)
    store_token(e, op.token)
    insert(entries, e)
  elseif copying and op.epoch < epoch then
    -- Entries that were asked for in this epoch, and never renewed, are not copied.
    local e = new_entry(op, RELEASED)
    e.node_expiry, e.cluster_expiry = now + horizon, upper + horizon
    insert(entries, e)
  end
  -- An offer must be a vote that needs no confirming (P1, P2). With plain keys none is made, as it
  -- would set a key that its owner never deletes.
  local is_vote = phase == READY and not outdated and op.token > floor
  call_next(entries, outsider, is_vote and op.ttl == 0 and plain == 0 and op)
  return DONE
end

local function merge_entry(entries, new)
  local old
  for i = 1, #entries do
    local e = entries[i]
    if e.serial == new.serial and e.client == new.client then
      if e.state >= FREED then return end
      if e.permit == new.permit then old = e end
    elseif e.state == GRANTED then
      -- It now has a rival beside it, so its owner's next request must be judged afresh.
      e.state = COPIED
    end
  end
  if not old then return insert(entries, new) end
  if old.state ~= LINGERING then
    old.node_expiry = max(old.node_expiry, new.node_expiry)
    old.cluster_expiry = max(old.cluster_expiry, new.cluster_expiry)
  end
  if new.seq > old.seq then old.seq, old.mode = new.seq, new.mode end
  old.state, old.token, old.epoch = max(old.state, new.state), max(old.token, new.token), 0
end

-- Takes in entries from another node, or from an operator who breaks a lock. Their expiries on
-- the node's clock arrive as remaining durations.
local function merge(entries, op, _, outsider)
  -- A lease may have run out on the source until now.
  floor, lapsed = max(floor, op.token), max(lapsed, now)
  for _, new in ipairs(decode(op.payload)) do
    new.node_expiry = now + new.node_expiry
    floor = max(floor, new.token)
    merge_entry(entries, new)
    if new.state >= REVOKED then tell(new, BROKEN) end
  end
  highest = max(highest, floor)
  remove(entries, is_over)
  call_next(entries, outsider)
  return DONE
end

-- Only clears out what has expired. The number tells whether anything had.
local function touch(entries, _, freed, outsider)
  call_next(entries, outsider)
  return DONE, freed and 1 or 0
end

local operations = { touch, merge, release, renew, ask }

-- Returns a field's new value, and the answer.
local function apply(op, value, outsider)
  local entries = decode(value, op.kind ~= MERGE and op)
  local freed = value and remove(entries, is_over)
  local answer, number, place = operations[op.kind](entries, op, freed, outsider)
  return encode(entries), answer, number, place
end

