-- Picks the keys that meet some criteria, a bounded batch at a time.
--
-- Criteria, each optional:
--   pattern     a glob that SCAN applies
--   type        the one type to keep
--   no_ttl      true to keep only the keys that never expire
--   conditions  as in match.lua. They keep hashes only, and strings too if `strings` is true
--   with_ttl, with_type, with_size    true to fill that column of the result
--
-- The result holds parallel lists: keys, ttls (seconds, -1 for none), types, sizes (bytes) and values.

local match = require("keyspace.match")

local sieve = {}

-- Reading this many bytes of values takes a millisecond or two.
sieve.BUDGET_BYTES = 512 * 1024

-- One SCAN step: the next cursor, which stays a string because it has 64 bits, and the keys to sift.
function sieve.scan(criteria, cursor, count)
    local command = { "SCAN", cursor, "COUNT", count, "MATCH", criteria.pattern or "*" }
    if criteria.type then
        command[7], command[8] = "TYPE", criteria.type
    end
    return unpack(redis.call(unpack(command)))
end

-- The matches among `keys`, then the keys left unchecked because `budget_bytes` of values had been read.
-- `scanned` says that sieve.scan gave the keys in this same script, so they exist and have the right type.
function sieve.sift(criteria, keys, scanned, budget_bytes)
    local call = redis.call
    local only_type, no_ttl, strings = criteria.type, criteria.no_ttl, criteria.strings
    local with_ttl, with_type, with_size = criteria.with_ttl, criteria.with_type, criteria.with_size
    local read = criteria.conditions and match.reader(criteria.conditions)
    local known_type = scanned and only_type
    local needs_type = not known_type and (with_type or read or not scanned)
    local names, ttls, types, sizes, rows, count = {}, {}, {}, {}, {}, 0
    local found = { keys = names, ttls = ttls, types = types, sizes = sizes, values = rows }

    for at = 1, #keys do
        local key, kind, ttl, values, keep = keys[at], known_type, nil, nil, true
        if no_ttl then
            ttl = call("TTL", key)
            keep = ttl == -1
        end
        if keep and needs_type then
            kind = call("TYPE", key).ok
            keep = kind ~= "none" and kind == (only_type or kind)
        end
        if keep and read then
            local bytes = 0
            if kind == "hash" or (strings and kind == "string") then
                values, bytes = read(key, kind)
            end
            keep, budget_bytes = values, budget_bytes - bytes
        end
        if keep then
            count = count + 1
            names[count], rows[count] = key, values
            if with_type then types[count] = kind end
            if with_ttl then ttls[count] = ttl or call("TTL", key) end
            if with_size then sizes[count] = call("MEMORY", "USAGE", key) or 0 end
        end
        if budget_bytes <= 0 then
            return found, { unpack(keys, at + 1) }
        end
    end
    return found, {}
end

return sieve
