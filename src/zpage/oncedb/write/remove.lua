#!lua flags=allow-oom,no-cluster
-- REMOVE: deletes a record, and takes its id out of the indexes named.
--
-- KEYS     none
-- ARGV[1]  in MessagePack:
--            key, id, ids  the record's key, its id, and the key of the sorted set of all ids
--            groups        {field, index, operator} for each "?" or "*" field (see groups.lua)
--            sorts         the index of each "/" field
-- Reply    OK, whether or not the record existed. Or, with nothing written, an error: WRONGTYPE or NOPERM

local groups = require("oncedb.write.groups")
local plan = require("oncedb.write.plan")

local removal = cmsgpack.unpack(ARGV[1])
local key, id = removal.key, removal.id
local exists = redis.call("TYPE", key).ok == "hash"

plan.add("hash", "DEL", key)
plan.add("zset", "ZREM", removal.ids, id)
for _, index in ipairs(removal.sorts) do
    plan.add("zset", "ZREM", index, id)
end
for _, group in ipairs(removal.groups) do
    local field, index, operator = unpack(group)
    for _, old in ipairs(groups.keys(index, operator, exists and redis.call("HGET", key, field))) do
        plan.add("zset", "ZREM", old, id)
    end
end
return plan.apply()
