#!lua flags=no-cluster
-- INSERT, UPDATE and UPSERT: stores fields in a record, and adds its id to the indexes named.
--
-- KEYS     none
-- ARGV[1]  in MessagePack:
--            key, id, ids  the record's key, its id, and the key of the sorted set of all ids
--            existing      "refuse" (INSERT), "require" (UPDATE) or "allow" (UPSERT)
--            values        batches of fields and values, as HSET takes them
--            groups        {field, index, operator, value} for each "?" or "*" field (see groups.lua)
--            sorts         {index, score} for each "/" field
-- Reply    OK. Or, with nothing written, an error: EXISTS, NOTFOUND, WRONGTYPE or NOPERM

local groups = require("oncedb.write.groups")
local plan = require("oncedb.write.plan")

local write = cmsgpack.unpack(ARGV[1])
local key, id = write.key, write.id

local key_type = redis.call("TYPE", key).ok
if key_type == "hash" and write.existing == "refuse" then
    return redis.error_reply("EXISTS " .. key .. " already exists. Change it with UPDATE or UPSERT.")
elseif key_type == "none" and write.existing == "require" then
    return redis.error_reply("NOTFOUND " .. key .. " does not exist. Create it with INSERT or UPSERT.")
end

local time = redis.call("TIME")
local now_ms = string.format("%d", time[1] * 1000 + math.floor(time[2] / 1000))

for _, batch in ipairs(write.values) do
    plan.add("hash", "HSET", key, unpack(batch))
end
plan.add("zset", "ZADD", write.ids, "NX", now_ms, id)
for _, sort in ipairs(write.sorts) do
    plan.add("zset", "ZADD", sort[1], sort[2], id)
end
for _, group in ipairs(write.groups) do
    local field, index, operator, value = unpack(group)
    local stored = key_type == "hash" and redis.call("HGET", key, field)
    for _, old in ipairs(groups.keys(index, operator, stored ~= value and stored)) do
        plan.add("zset", "ZREM", old, id)
    end
end
-- Add after all the removals, because the old and the new value may share a group.
for _, group in ipairs(write.groups) do
    for _, new in ipairs(groups.keys(unpack(group, 2))) do
        plan.add("zset", "ZADD", new, now_ms, id)
    end
end
return plan.apply()
