#!lua flags=allow-oom,allow-cross-slot-keys
-- Deletes keys, or sets when they expire, if they still meet the criteria.
--
-- A key that is already gone, or already has the deadline, counts as changed. So a retry gives the same reply.
--
-- KEYS     none, because the keys may be in many hash slots of this node. Or the only key, to route the call by
-- ARGV[1]  the criteria of filter.lua, in MessagePack
-- ARGV[2]  "delete", or the Unix time in milliseconds at which the keys are to expire
-- ARGV[3…] the keys
-- Reply    {the keys changed, the keys left unchecked}

local filter = require("keyspace.filter")

local criteria = cmsgpack.unpack(ARGV[1])
local deadline_ms = ARGV[2] ~= "delete" and ARGV[2]

local GONE = -2
local changed, pending = {}, {}
for at = 3, #ARGV do
    local is_done = redis.call("PEXPIRETIME", ARGV[at]) == (deadline_ms and tonumber(deadline_ms) or GONE)
    table.insert(is_done and changed or pending, ARGV[at])
end

local found, unchecked = filter.apply(criteria, pending, false)
for _, key in ipairs(found.keys) do
    if deadline_ms then
        redis.call("PEXPIREAT", key, deadline_ms)
    else
        redis.call("UNLINK", key)
    end
    table.insert(changed, key)
end
return { changed, unchecked }
