-- Carries out one batch of lock operations. The script is this file and batch.lua, which takes in
-- the rules: entries.lua, queue.lua, operations.lua, plain.lua. `wire.rs` is the client's side.
--
-- KEYS[1]  the namespace's hash
-- ARGV[1]  the gate that the client expects: the stamp and this node's incarnation
-- ARGV[2]  packed, for this node: the least its clock showed at sending, when the batch is late,
--          listening, resumed
-- ARGV[3]  the client's name
-- ARGV[4]  packed: the header below, the field names, then the operations
--
-- Reply, packed: phase, this node's time, its floor, the last error of an operation, then runs of
-- equal answers.
-- Times are microseconds. They and tokens are never turned into text, which would round them.

local TOUCH, MERGE, RELEASE, RENEW, ASK = 1, 2, 3, 4, 5
local DONE, KEPT, IS_HELD, CONTESTED, IS_REVOKED, MISMATCH, FULL, FAILED = 0, 1, 2, 3, 4, 5, 6, 7

-- An entry's state. Where two versions of an entry meet, the larger state wins.
local WAITING = 0   -- in the queue
local WANTED = 1    -- at the head of the queue: its owner holds the lock on other nodes
local GRANTED = 2   -- granted here; its owner may or may not have a quorum
local COPIED = 3    -- granted on another node; it blocks, but is no vote for an acquisition
local HELD = 4      -- renewed, so its owner has a quorum
local LINGERING = 5 -- released, but blocks until its shortest hold ends; final from here on
local REVOKED = 6   -- broken by an operator; blocks until its lease ends
local FREED = 7     -- broken by an operator, and blocks no more
local RELEASED = 8  -- remembered, so that a copy on its way does not bring it back

local EXCLUSIVE, SHARED, PERMIT = 1, 2, 3
-- What an entry's owner listens for: nothing, hints, or hints and offers.
local DEAF, HINTS, OFFERS = 0, 1, 2
local ENTRY = '<Bc0ddI4BBBHHdddddBc0'

local OP = '<BhHdI4BBHHddddI4c0'

local call, pack, unpack_from, max, min = redis.call, struct.pack, struct.unpack, math.max, math.min
local key, client, batch = KEYS[1], ARGV[3], ARGV[4]

local sent_at, late_at, listening, resumed = unpack_from('<ddBB', ARGV[2])
-- lower, upper: bounds on cluster time. horizon: the longest lease that may be running.
-- draining: a seat is leaving, so ready nodes take copies too. limit: on entries per name.
local seq, epoch, lower, upper, horizon, draining, plain, limit, name_count, cursor =
  unpack_from('<dI4dddBBHH', batch)

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- floor: the highest token of any entry that is gone. highest: the highest token ever stored.
-- lapsed: when the last lease ran out whose entry is gone, on this node's clock.
local floor, highest, lapsed = 0, 0, 0
-- Whether a copy may be on its way here.
local copying = draining == 1
-- The names being worked on are names[first] to names[last], which all have the same entries.
local names, first, last
-- The offers that this batch has made: channels and messages in turn.
local offers

