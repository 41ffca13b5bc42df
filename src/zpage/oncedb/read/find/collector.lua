-- Makes the rows of find.lua.

local match = require("keyspace.match.conditions")
local columns = require("oncedb.read.columns")

local collector = {}

-- Fetching a hash, and each of its values, takes about as long as reading this many more bytes.
local HASH_BYTES, VALUE_BYTES = 200, 50

-- Returns a function that adds a member's row to `rows` if it matches and `window` = {skip, want} has reached it.
-- That function returns its work, in bytes read.
function collector.open(query, window, rows)
    local wanted, prefix, scored = query.columns, query.prefix, query.scored
    local fields, tests = {}, {}
    for at, column in ipairs(wanted) do
        fields[at], tests[at] = column[1], column[2] and match.lookups[column[2]](column[3])
    end

    return function(member)
        local key, bytes = prefix .. member, HASH_BYTES + #fields * VALUE_BYTES
        local values = redis.pcall("HMGET", key, unpack(fields))
        if values.err and not string.find(values.err, "^WRONGTYPE") then
            error(values)
        end
        local holds = true
        for at = 1, #fields do
            local value = values[at] or false
            bytes = bytes + (value and #value or 0)
            holds = holds and (not tests[at] or tests[at](value))
        end
        if holds and window.skip > 0 then
            window.skip = window.skip - 1
        elseif holds then
            window.want = window.want - 1
            rows[#rows + 1] = scored and member or key
            if scored then
                rows[#rows + 1] = redis.call("ZSCORE", query.index.key, member)
            end
            columns.append(rows, wanted, values)
            if scored then
                local size = #rows
                rows[size + 1], rows[size + 2] = false, false
            end
        end
        return bytes
    end
end

return collector
