-- A name's field holds its entries, packed one after another in the order of their tickets.

local function blocks(e)
  return e.state >= GRANTED and e.state <= REVOKED
end

-- Returns the entry at `at`, and where the next begins.
local function read(value, at)
  local who, serial, last_seq, asked_in, state, mode, listens, permit, count, ticket, token, since,
    node_expiry, cluster_expiry, note, after = unpack_from(ENTRY, value, at)
  return {
    client = who, serial = serial, seq = last_seq, epoch = asked_in, state = state, mode = mode,
    listening = listens, permit = permit, count = count, ticket = ticket, token = token,
    since = since, node_expiry = node_expiry, cluster_expiry = cluster_expiry, note = note,
  }, after
end

-- The latest expiries that are believed. `upper` is as old as the request, which may have stalled.
local node_horizon, cluster_horizon = now + horizon, upper + max(now - sent_at, 0) + horizon

-- Most of a long queue is left packed. A run is some live waiters in a row that `op` cannot tell
-- from `e`, the first of them. Returns the run that starts at `from`, if it has more than `e`.
local function find_run(e, value, from, op)
  local at, size, last_byte, ahead = from, 0, #value, e.ticket < op.ticket
  while at <= last_byte do
    local who, serial, _, _, state, _, _, _, count, ticket, _, _, node_expiry, cluster_expiry, _,
      after = unpack_from(ENTRY, value, at)
    if state ~= WAITING or count ~= e.count or who == client and serial == op.serial
      or ticket == op.ticket or (ticket < op.ticket) ~= ahead
      or node_expiry <= now or node_expiry > node_horizon or cluster_expiry > cluster_horizon
    then
      break
    end
    at, size = after, size + 1
  end
  return size > 1 and { value = value, from = from, after = at, size = size } or nil
end

-- With an `op`, an entry may stand for a whole run.
local function decode(value, op)
  local entries, at, last_byte = {}, 1, value and #value or 0
  while at <= last_byte do
    local e, after = read(value, at)
    if op and e.state == WAITING and after <= last_byte then e.run = find_run(e, value, at, op) end
    entries[#entries + 1], at = e, e.run and e.run.after or after
  end
  return entries
end

local function size_of(e)
  return e.run and e.run.size or 1
end

-- Lets the entry at `i` stand for itself alone, and the next for the rest of its run.
local function unfold(entries, i)
  local run = entries[i].run
  run.from, run.size = select(2, read(run.value, run.from)), run.size - 1
  local rest = read(run.value, run.from)
  entries[i].run, rest.run = nil, run.size > 1 and run or nil
  table.insert(entries, i + 1, rest)
end

local function encode(entries)
  local parts = {}
  for i = 1, #entries do
    local e = entries[i]
    parts[i] = e.run and string.sub(e.run.value, e.run.from, e.run.after - 1)
      or pack(ENTRY, #e.client, e.client, e.serial, e.seq, e.epoch, e.state, e.mode, e.listening,
        e.permit, e.count, e.ticket, e.token, e.since, e.node_expiry, e.cluster_expiry, #e.note,
        e.note)
  end
  return parts[2] and table.concat(parts) or parts[1] or false
end

-- Removes the entries that `goes` picks. Each leaves its token in the floor (P2).
local function remove(entries, goes, op)
  local size, kept = #entries, 0
  for i = 1, size do
    local e = entries[i]
    entries[i] = nil
    if not goes(e, op) then
      kept = kept + 1
      entries[kept] = e
    elseif e.token > floor then
      floor = e.token
    end
  end
  return kept < size
end

local function store_token(e, token)
  e.token, highest = token, max(highest, token)
end

local function time_left(e)
  return max(e.node_expiry - now, e.cluster_expiry - lower)
end

-- An entry is over only when both clocks say so, so a step of this node's frees nothing (P1).
-- An expiry past the horizon comes from a wrong clock, and is pulled in (P5).
local function is_over(e)
  e.node_expiry = min(e.node_expiry, node_horizon)
  e.cluster_expiry = min(e.cluster_expiry, cluster_horizon)
  if time_left(e) > 0 then return e.state == RELEASED and not copying end
  if blocks(e) then lapsed = max(lapsed, now + time_left(e)) end
  return true
end

-- Puts an entry in its place, which is the same on every node.
local function insert(entries, new)
  local at = #entries
  while at > 0 do
    local e = entries[at]
    if e.ticket ~= new.ticket then
      if e.ticket < new.ticket then break end
    elseif e.client < new.client or e.client == new.client and e.serial <= new.serial then
      break
    end
    entries[at + 1], at = e, at - 1
  end
  entries[at + 1] = new
end

