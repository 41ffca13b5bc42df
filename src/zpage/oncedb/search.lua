#!lua flags=no-writes,no-cluster
-- SEARCH and HSEARCH: tests every string or hash whose key matches a glob.
--
-- KEYS   none
-- ARGV   as in steps.lua. The query is {pattern, type, columns}
-- Reply  rows of the key and a value for each column

local filter = require("keyspace.filter")
local steps = require("oncedb.steps")

local KEYS_PER_STEP = "1000"

return steps.run(function(query, state)
    local criteria = { pattern = query.pattern, type = query.type, strings = true, conditions = query.columns }
    -- A pattern with no wildcard names one key, and needs no scan.
    local cursor, keys = unpack(state or { "0", string.find(query.pattern, "[*?[\\]") and {} or { query.pattern } })
    local scanned = #keys == 0
    if scanned then
        cursor, keys = filter.scan(criteria, cursor, KEYS_PER_STEP)
    end
    local found, unchecked = filter.apply(criteria, keys, scanned)

    local rows = {}
    for at, key in ipairs(found.keys) do
        rows[#rows + 1] = key
        steps.append(rows, query.columns, found.values[at])
    end
    return { rows = rows, state = (cursor ~= "0" or #unchecked > 0) and { cursor, unchecked } }
end)
