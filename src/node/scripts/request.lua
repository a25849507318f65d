-- Carries out one batch of lock operations. The script is this file, then entries.lua,
-- queue.lua, operations.lua, plain.lua and batch.lua. `wire.rs` is the client's side of it.
--
-- KEYS[1]  the namespace's hash
-- ARGV[1]  the gate that the client expects: the stamp and this node's incarnation
-- ARGV[2]  packed, for this node: the least its clock showed at sending, listening, resumed
-- ARGV[3]  the client's name
-- ARGV[4]  packed: the header below, the field names, then the operations
--
-- Reply, packed: phase, this node's time, its floor, then runs of equal answers.
-- Times are microseconds. They and tokens are never turned into text, which would round them.

local call, pack, unpack_from, max, min = redis.call, struct.pack, struct.unpack, math.max, math.min
local key, client, batch = KEYS[1], ARGV[3], ARGV[4]

local sent_at, listening, resumed = unpack_from('<dBB', ARGV[2])
-- lower, upper: bounds on cluster time. horizon: the longest lease that may be running.
-- draining: a seat is leaving, so ready nodes take copies too. limit: on entries per name.
local seq, epoch, lower, upper, horizon, draining, plain, limit, name_count, cursor =
  unpack_from('<dI4dddBBHH', batch)

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- floor: the highest token of any entry that is gone. highest: the highest token ever stored.
local floor, highest = 0, 0
-- Whether a copy may be on its way here.
local copying = draining == 1

