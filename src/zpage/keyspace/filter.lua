-- Picks the keys that meet some criteria, a bounded batch at a time.
--
-- Criteria, each optional:
--   pattern     a glob that SCAN applies
--   type        the one type to keep
--   no_ttl      true to keep only the keys that never expire
--   conditions  a list of {field, lookup, operand}: see lookups.lua. Only a hash can meet them
--   strings     true if a string can too. Every condition then tests its one value
--   logic       a condition's number, or {"and" | "or" | "not", logic...}. Without it, all the conditions must hold
--   with_ttl, with_type, with_size    true to fill that column of the result
--
-- The result holds parallel lists: keys, ttls (seconds, -1 for none), types, sizes (bytes) and values.

local field_ttls = require("storage.field_ttls")
local lookups = require("keyspace.lookups")

local filter = {}

-- Reading this many bytes of values takes a millisecond or two.
local BUDGET_BYTES = 512 * 1024
-- Fetching and testing a value, or asking for a field's TTL, takes about as long as reading this many more bytes.
local BYTES_PER_FIELD = 200

local function holds(logic, tests, values)
    if type(logic) == "number" then
        return tests[logic](values[logic])
    end
    local operator = logic[1]
    for at = 2, #logic do
        if holds(logic[at], tests, values) then
            if operator ~= "and" then return operator == "or" end
        elseif operator == "and" then
            return false
        end
    end
    return operator ~= "or"
end

-- Returns a function of a key and its type. That gives the value behind each condition, or nil if the key does not
-- match; then its work, in bytes read.
local function reader(conditions, logic)
    local fields, tests, all = {}, {}, { "and" }
    for at, condition in ipairs(conditions) do
        fields[at], tests[at], all[at + 1] = condition[1], lookups[condition[2]](condition[3]), at
    end
    return function(key, key_type)
        local only_value = key_type == "string" and redis.call("GET", key)
        local values = key_type == "hash" and redis.call("HMGET", key, unpack(fields)) or {}
        local bytes = #tests * BYTES_PER_FIELD
        for at = 1, #tests do
            values[at] = values[at] or only_value
            bytes = bytes + #(values[at] or "")
        end
        return holds(logic or all, tests, values) and values or nil, bytes
    end
end

-- One SCAN step: the next cursor, which stays a string because it has 64 bits, and the keys to check.
function filter.scan(criteria, cursor, count)
    local command = { "SCAN", cursor, "COUNT", count, "MATCH", criteria.pattern or "*" }
    if criteria.type then
        command[7], command[8] = "TYPE", criteria.type
    end
    return unpack(redis.call(unpack(command)))
end

-- A result, and a function that adds the matches among some keys to it. Once BUDGET_BYTES of values have
-- been read, that function stops and returns the keys left unchecked.
-- `scanned` says that filter.scan gives the keys in this same script, so they exist and have the right type.
function filter.open(criteria, scanned)
    local call, budget_bytes = redis.call, BUDGET_BYTES
    local only_type, no_ttl, strings = criteria.type, criteria.no_ttl, criteria.strings
    local with_ttl, with_type, with_size = criteria.with_ttl, criteria.with_type, criteria.with_size
    local read = criteria.conditions and reader(criteria.conditions, criteria.logic)
    local known_type = scanned and only_type
    local needs_type = not known_type and (with_type or read or not scanned)
    local names, ttls, types, sizes, rows, count = {}, {}, {}, {}, {}, 0

    -- A hash goes with its last field, so one whose fields all expire has a TTL too.
    local function ttl_of(key)
        local ttl = call("TTL", key)
        if ttl ~= -1 or not field_ttls.exist or (known_type or call("TYPE", key).ok) ~= "hash" then
            return ttl
        end
        if not field_ttls.read("HPTTL", key, call("HRANDFIELD", key, 1))[1] then -- one field rules out most hashes
            return ttl
        end
        local fields = call("HKEYS", key)
        budget_bytes = budget_bytes - BYTES_PER_FIELD * #fields
        local ttl_ms = field_ttls.of_hash(field_ttls.read("HPTTL", key, fields), #fields)
        return ttl_ms and math.ceil(ttl_ms / 1000) or -1
    end

    local function check(key)
        local key_type, values, bytes = needs_type and call("TYPE", key).ok or known_type, nil, 0
        if needs_type and (key_type == "none" or key_type ~= (only_type or key_type)) then
            return
        end
        if read then
            if key_type == "hash" or (strings and key_type == "string") then
                values, bytes = read(key, key_type)
            end
            budget_bytes = budget_bytes - bytes
            if not values then
                return
            end
            rows[count + 1] = values
        end
        count = count + 1
        names[count] = key
        if with_type then types[count] = key_type end
        if with_ttl then ttls[count] = no_ttl and -1 or ttl_of(key) end
        if with_size then sizes[count] = call("MEMORY", "USAGE", key) or 0 end
    end

    local function add(keys)
        for at = 1, #keys do
            if not no_ttl or ttl_of(keys[at]) == -1 then
                check(keys[at])
            end
            if budget_bytes <= 0 then
                return { unpack(keys, at + 1) }
            end
        end
    end

    return { keys = names, ttls = ttls, types = types, sizes = sizes, values = rows }, add
end

-- The matches among `keys`, then the keys left unchecked.
function filter.apply(criteria, keys, scanned)
    local found, add = filter.open(criteria, scanned)
    return found, add(keys) or {}
end

return filter
