#!lua flags=allow-oom,allow-cross-slot-keys
-- Deletes keys, or sets when they expire, if they still meet the criteria.
--
-- A key that is already as asked counts as changed. So when a reply is lost, the second run gives the same one.
--
-- KEYS     none: on a cluster the keys are all on this node, but in many slots
-- ARGV[1]  the criteria of sieve.lua, in MessagePack
-- ARGV[2]  "delete", or the Unix time in milliseconds at which the keys are to expire
-- ARGV[3…] the keys
-- Reply    {the keys changed, the keys left unchecked}

local sieve = require("keyspace.match.criteria")

local criteria = cmsgpack.unpack(ARGV[1])
local deadline_ms = ARGV[2] ~= "delete" and ARGV[2]

local GONE = -2
local changed, pending = {}, {}
for at = 3, #ARGV do
    local as_asked = redis.call("PEXPIRETIME", ARGV[at]) == (deadline_ms and tonumber(deadline_ms) or GONE)
    table.insert(as_asked and changed or pending, ARGV[at])
end

local found, unchecked = sieve.sift(criteria, pending, false)
for _, key in ipairs(found.keys) do
    if deadline_ms then
        redis.call("PEXPIREAT", key, deadline_ms)
    else
        redis.call("UNLINK", key)
    end
    table.insert(changed, key)
end
return { changed, unchecked }
