#!lua flags=no-writes,no-cluster
-- FIND, ZHSEARCH and the ZRANGEHMGET family: reads hashes in the order of a sorted set.
--
-- KEYS   none
-- ARGV   as in steps.lua. The query holds
--          index        the sorted set that gives the order (see ranks.lua)
--          others       the keys of other sorted sets that must hold the member too
--          prefix       what goes before a member to name its hash
--          columns      see columns.lua
--          filters      true if any column is a condition
--          start, stop  which matches to return, as in ZRANGE. With filters the only negative one is stop = -1
--          scored       true for the ZRANGEHMGET family
-- Reply  if scored: rows of the member, its score, the values and two nils.
--        Otherwise: the total (-1 with filters), then rows of the key and the values

local match = require("keyspace.match")
local sieve = require("keyspace.sieve")
local columns = require("oncedb.columns")
local intersect = require("oncedb.intersect")
local ranks = require("oncedb.ranks")
local steps = require("oncedb.steps")

local BATCH = 100
local MEMBERS_PER_STEP = 2000

-- Up to this many rows of an intersection are read in the step that computed it.
local ROWS_AT_ONCE = 20000

-- Returns a function that adds a member's row to `rows` if it matches and `window` = {skip, want} has reached it.
-- That function returns how many bytes it read.
local function collector(query, window, rows)
    local wanted, prefix, scored = query.columns, query.prefix, query.scored
    local fields, tests = {}, {}
    for at, column in ipairs(wanted) do
        fields[at], tests[at] = column[1], column[2] and match.lookups[column[2]](column[3])
    end

    return function(member)
        local key, bytes = prefix .. member, 0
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

-- Goes along the index for one step. Returns the state for the next, if there is more to do.
local function walk(query, window, rank, last, rows)
    local index, collect = query.index, collector(query, window, rows)
    local until_rank, budget_bytes = rank + MEMBERS_PER_STEP, sieve.BUDGET_BYTES
    while rank <= last and window.want > 0 do
        local size = (query.filters or #query.others > 0) and BATCH or math.min(BATCH, window.want)
        local members = ranks.members(index, rank, math.min(rank + size - 1, last))
        local reached = members[#members]
        for _, member in ipairs(intersect.keep(members, query.others)) do
            budget_bytes = budget_bytes - collect(member)
            if window.want == 0 or budget_bytes <= 0 then
                reached = member
                break
            end
        end
        rank = rank + #members
        if window.want > 0 and (rank >= until_rank or budget_bytes <= 0) then
            return { window = window, member = reached, score = redis.call("ZSCORE", index.key, reached) }
        end
    end
end

local function read_listed(query, window, members, first, last, rows)
    local collect = collector(query, window, rows)
    for at = first, last do
        if window.want <= 0 then
            break
        end
        collect(members[at])
    end
end

-- How many of `total` matches lie before the query's start, and how many lie from there to its stop.
local function locate(query, total)
    local start = query.start < 0 and math.max(total + query.start, 0) or query.start
    local stop = query.stop < 0 and total + query.stop or math.min(query.stop, total - 1)
    return start, math.max(stop - start + 1, 0)
end

local function begin_scan(query, first, last, rows)
    local skip, want = locate(query, 2 ^ 53)
    local window = { skip = skip, want = want }
    if #query.others == 0 or intersect.smallest(query.index, query.others) > ROWS_AT_ONCE then
        return walk(query, window, first, last, rows), -1
    end
    local members, before, count = intersect.matches(query.index, query.others, first, last, math.huge)
    read_listed(query, window, members, before + 1, before + count, rows)
    return nil, -1
end

local function begin_lookup(query, first, last, rows)
    local members, before, total = nil, 0, last - first + 1
    if #query.others > 0 then
        local enough = (query.start < 0 or query.stop < 0) and math.huge or query.stop + 1
        members, before, total = intersect.matches(query.index, query.others, first, last, enough)
    end
    local skip, count = locate(query, total)
    if members and count <= ROWS_AT_ONCE then
        read_listed(query, { skip = 0, want = count }, members, before + skip + 1, before + skip + count, rows)
        return nil, total
    end
    local rank = members and ranks.of(query.index, members[before + skip + 1]) or first + skip
    -- Members may join between steps, and must not push the last ones out of an open-ended window.
    return walk(query, { skip = 0, want = query.stop == -1 and 2 ^ 53 or count }, rank, last, rows), total
end

return steps.run(function(query, state)
    local index, rows = query.index, {}
    local first, last = ranks.between(index, index.min, index.max)
    if state then
        return walk(query, state.window, ranks.after(index, state.member, state.score), last, rows), rows
    end
    local next_state, total = (query.filters and begin_scan or begin_lookup)(query, first, last, rows)
    return next_state, rows, not query.scored and total or nil
end)
