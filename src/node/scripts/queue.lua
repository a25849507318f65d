-- Who gets a name next. A waiter whose turn has come is offered the grant if a release can do
-- that. Otherwise it is called by a hint, and asks again.

local GO, YIELD, BROKEN, OFFER, PROBE = 0, 1, 2, 3, 4

-- Sends an entry's owner a hint. Returns false if the owner used to listen, and is gone.
local function tell(e, hint)
  if e.listening == DEAF then return true end
  local heard
  for i = first, last do
    heard = redis.pcall('PUBLISH', 'redfence:' .. e.client, pack('<Bd', hint, e.serial) .. names[i])
  end
  return heard ~= 0
end

-- A room counts the entries that are in, in all and by mode, and the permits that they have.
local function enter(room, e)
  room.total, room[e.mode] = room.total + 1, room[e.mode] + 1
  if e.mode ~= PERMIT then return end
  if e.state == WAITING or not room.taken[e.permit] then room.permits = room.permits + 1 end
  if e.state ~= WAITING then room.taken[e.permit] = true end
end

local function fits(room, e)
  if room.total == 0 then return true end
  if e.mode == EXCLUSIVE or room[e.mode] < room.total then return false end
  if e.mode == SHARED then return true end
  if e.state == WANTED then return not room.taken[e.permit] end
  return room.permits < e.count
end

local function grant(room, e)
  while room.taken[e.permit] do e.permit = (e.permit + 1) % e.count end
  e.state = e.state == WANTED and HELD or GRANTED
end

-- Grants the waiter's last request after all, under the token that `release` brought. An offer is
-- a vote, so it is published only once it is stored. Returns false if the waiter is gone.
local function offer(room, e, release)
  if not tell(e, PROBE) then return false end
  grant(room, e)
  store_token(e, release.token)
  e.since, offers = release.since, offers or {}
  local message = pack('<BdddHBc0dBc0', OFFER, e.serial, e.seq, e.token, e.permit, #client, client,
    seq, #ARGV[1], ARGV[1])
  for i = first, last do
    offers[#offers + 1] = 'redfence:' .. e.client
    offers[#offers + 1] = message .. names[i]
  end
  return true
end

-- The releaser's own waiter is offered nothing, as its next request may follow in this batch.
local function summon(room, e, release)
  if release and e.listening == OFFERS and e.epoch == epoch and e.client ~= client then
    return offer(room, e, release)
  end
  return tell(e, GO)
end

-- Walks the queue for as long as there is room: grants to `caller`, and summons the others.
-- Returns whether there were any. Unless `freed`, a reader's arrival is no news to readers.
local function serve(entries, room, caller, freed, release)
  local called = false
  local readers_know = caller and caller.mode == SHARED and not freed
  for i, e in ipairs(entries) do
    if room[EXCLUSIVE] > 0 then break end
    if e.run then unfold(entries, i) end
    if e.state > WANTED then
      -- Not a waiter.
    elseif fits(room, e) then
      if e == caller then
        grant(room, e)
        enter(room, e)
      elseif readers_know and e.mode == SHARED or summon(room, e, release) then
        called = true
        enter(room, e)
      end
    elseif e.state == WANTED and room[e.mode] == room.total then
      -- It waits for its own permit, and leaves the others to those behind it.
    elseif room[e.mode] == room.total or e == caller or tell(e, PROBE) then
      break
    end
  end
  return called
end

local function room_of(entries, outsider)
  local room = { 0, 0, 0, total = 0, permits = 0, taken = {} }
  if outsider then enter(room, { mode = EXCLUSIVE }) end
  for i = 1, #entries do
    if blocks(entries[i]) then enter(room, entries[i]) end
  end
  return room
end

-- For a caller that was refused: its place in the queue, the time until a lease ends, and whether
-- anybody was asked to give way. That is asked of a later ticket, which may have no quorum, and of
-- a copy, whose owner may have released it since. An owner that holds the lock ignores it.
local function prospect(entries, caller, blocked)
  local place, frees_in, asked, behind = 0, horizon, false, false
  for i = 1, #entries do
    local e = entries[i]
    if e == caller then
      behind = true
    elseif blocks(e) then
      frees_in = min(frees_in, time_left(e))
      if blocked and (e.state == COPIED or e.state == GRANTED and behind) then
        asked = tell(e, YIELD) or asked
      end
    elseif e.state <= WANTED and not behind then
      place = place + size_of(e)
    end
  end
  return place, frees_in, asked
end

