-- Reads the record that a member of a page is joined to.

local records = {}

-- {type, content}: a hash's fields and values, a string's value, or false for any other type and for none.
function records.read(key)
    local key_type = redis.call("TYPE", key).ok
    local command = (key_type == "hash" and "HGETALL") or (key_type == "string" and "GET")
    return { key_type, command and redis.call(command, key) }
end

return records
