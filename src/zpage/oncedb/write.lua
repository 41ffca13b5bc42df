#!lua flags=no-cluster
-- INSERT, UPDATE, UPSERT and REMOVE: changes a record, and the indexes that the command names.
--
-- A script is never rolled back, so this one lists all its commands and runs them only if none would fail.
--
-- KEYS     none
-- ARGV[1]  in MessagePack:
--            key, id   the record's key and its id
--            existing  "refuse" (INSERT), "require" (UPDATE), or anything else to take the record as it is
--            commands  those that depend on neither the stored values nor the time
--            fields    {name, the start of its groups' keys, whether it holds keywords, its new value or false}
--                      for each "?" or "*" field. The id leaves the groups of a stored value that differs
--            ids       the sorted set of all ids, which the id joins if it is new. REMOVE has none
--            groups    the groups that the id joins
-- Reply    OK. Or, with nothing written, an error: EXISTS, NOTFOUND, WRONGTYPE or NOPERM

local write = cmsgpack.unpack(ARGV[1])
local key, id, commands = write.key, write.id, write.commands

local key_type = redis.call("TYPE", key).ok
if key_type == "hash" and write.existing == "refuse" then
    return redis.error_reply("EXISTS " .. key .. " already exists. Change it with UPDATE or UPSERT.")
elseif key_type == "none" and write.existing == "require" then
    return redis.error_reply("NOTFOUND " .. key .. " does not exist. Create it with INSERT or UPSERT.")
end

for _, field in ipairs(key_type == "hash" and write.fields or {}) do
    local name, start, has_keywords, value = unpack(field)
    local stored = redis.call("HGET", key, name)
    if stored and stored ~= value and has_keywords then
        for keyword in string.gmatch(stored, "[^,]+") do
            commands[#commands + 1] = { "ZREM", start .. keyword, id }
        end
    elseif stored and stored ~= value then
        commands[#commands + 1] = { "ZREM", start .. stored, id }
    end
end

-- These come after the removals, because the old and the new value may share a group.
if write.ids then
    local time = redis.call("TIME")
    local now_ms = string.format("%d", time[1] * 1000 + math.floor(time[2] / 1000))
    commands[#commands + 1] = { "ZADD", write.ids, "NX", now_ms, id }
    for _, group in ipairs(write.groups) do
        commands[#commands + 1] = { "ZADD", group, now_ms, id }
    end
end

for _, command in ipairs(commands) do
    local name, its_key = command[1], command[2]
    if not redis.acl_check_cmd(unpack(command)) then
        return redis.error_reply(
            "NOPERM This user may not run " .. name .. " on " .. its_key .. ". Widen the user's ACL."
        )
    end
    local found, wanted = redis.call("TYPE", its_key).ok, its_key == key and "hash" or "zset"
    if found ~= wanted and found ~= "none" then
        return redis.error_reply(
            "WRONGTYPE " .. its_key .. " holds a " .. found .. ", not a " .. wanted .. ". Rename it."
        )
    end
end
for _, command in ipairs(commands) do
    redis.call(unpack(command))
end
return redis.status_reply("OK")
