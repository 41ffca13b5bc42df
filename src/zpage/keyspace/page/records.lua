-- Reads the record that a member of a page is joined to.

local records = {}

-- {type, content}: a hash's fields and values, a string's value, or false for any other type and for none.
function records.read(key)
    local kind = redis.call("TYPE", key).ok
    local command = (kind == "hash" and "HGETALL") or (kind == "string" and "GET")
    return { kind, command and redis.call(command, key) }
end

return records
