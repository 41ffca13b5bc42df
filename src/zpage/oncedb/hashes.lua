#!lua flags=no-writes,no-cluster
-- HSELECT and HMGETALL: reads the named hashes, and skips every other key.
--
-- KEYS     none
-- ARGV[1]  {keys, fields}, in MessagePack. HMGETALL has no fields
-- Reply    rows of the key and the fields' values, or of the key, all its pairs and two nils

local query = cmsgpack.unpack(ARGV[1])
local fields, reply = query.fields, {}

for _, key in ipairs(query.keys) do
    if redis.call("TYPE", key).ok == "hash" then
        local values = fields and redis.call("HMGET", key, unpack(fields)) or redis.call("HGETALL", key)
        local size = #reply + 1
        reply[size] = key
        for at = 1, #values do
            reply[size + at] = values[at]
        end
        if not fields then
            reply[size + #values + 1], reply[size + #values + 2] = false, false
        end
    end
end
return reply
