-- A name's field holds its entries, packed one after another in the order of their tickets.

local function blocks(e)
  return e.state >= GRANTED and e.state <= REVOKED
end

local function decode(value)
  local entries, n, at, size = {}, 0, 1, value and #value or 0
  while at <= size do
    local who, serial, last_seq, asked_in, state, mode, listens, permit, count, ticket, token,
      since, node_expiry, cluster_expiry, note, after = unpack_from(ENTRY, value, at)
    n, at = n + 1, after
    entries[n] = {
      client = who, serial = serial, seq = last_seq, epoch = asked_in, state = state, mode = mode,
      listening = listens, permit = permit, count = count, ticket = ticket, token = token,
      since = since, node_expiry = node_expiry, cluster_expiry = cluster_expiry, note = note,
    }
  end
  return entries
end

local function encode(entries)
  local parts = {}
  for i = 1, #entries do
    local e = entries[i]
    parts[i] = pack(ENTRY, #e.client, e.client, e.serial, e.seq, e.epoch, e.state, e.mode,
      e.listening, e.permit, e.count, e.ticket, e.token, e.since, e.node_expiry, e.cluster_expiry,
      #e.note, e.note)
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

local function time_left(e)
  return max(e.node_expiry - now, e.cluster_expiry - lower)
end

-- An entry is over only when both clocks say so, so a step of this node's frees nothing (P1).
-- An expiry past the horizon comes from a wrong clock, and is pulled in (P5). `upper` is as old
-- as the request, which may have been stalled.
local function is_over(e)
  e.node_expiry = min(e.node_expiry, now + horizon)
  e.cluster_expiry = min(e.cluster_expiry, upper + max(now - sent_at, 0) + horizon)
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

