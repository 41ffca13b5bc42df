#!lua flags=no-writes,no-cluster
-- FIND, ZHSEARCH and the ZRANGEHMGET family: reads hashes in the order of a sorted set.
--
-- KEYS   none
-- ARGV   as in steps.lua. The query holds
--          index        the sorted set that gives the order (see sorted_sets.lua)
--          others       the keys of other sorted sets that must hold the member too
--          prefix       what goes before a member to name its hash
--          columns      see steps.lua
--          filters      true if any column is a condition
--          start, stop  which matches to return, as in ZRANGE. With filters the only negative one is stop = -1
--          scored       true for the ZRANGEHMGET family
-- Reply  if scored: rows of the member, its score, the values and two nils.
--        Otherwise: the total (-1 with filters), then rows of the key and the values

local lookups = require("keyspace.lookups")
local sets = require("oncedb.sorted_sets")
local steps = require("oncedb.steps")

local MEMBERS_PER_READ = 100
local READS_PER_STEP = 20
local BYTES_PER_STEP = 512 * 1024
local ENDLESS = sets.ENDLESS

-- The largest intersection that is done in one go, in the visits of sorted_sets.lua. It takes some 20 ms.
local MOST_VISITS = 45000

-- A scan intersects its indexes first if one is this small. Otherwise it probes them as it goes.
local SMALL_INDEX = 50000

-- Fetching a hash, and each of its values, takes about as long as reading this many more bytes.
local HASH_BYTES, VALUE_BYTES = 200, 50

-- Returns a function that adds a member's row to `rows` if it matches and `window` = {skip, want} has reached it.
-- That function returns its work, in bytes read.
local function collector(query, window, rows)
    local wanted, prefix, scored = query.columns, query.prefix, query.scored
    local fields, tests = {}, {}
    for at, column in ipairs(wanted) do
        fields[at], tests[at] = column[1], column[2] and lookups[column[2]](column[3])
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
            steps.append(rows, wanted, values)
            if scored then
                local size = #rows
                rows[size + 1], rows[size + 2] = false, false
            end
        end
        return bytes
    end
end

-- Goes along the index from `rank` for one step.
local function walk(query, window, rank, last)
    local index, rows = query.index, {}
    local collect = collector(query, window, rows)
    local batch_size, budget_bytes = math.ceil(MEMBERS_PER_READ / math.max(#query.others, 1)), BYTES_PER_STEP
    local until_rank = rank + batch_size * READS_PER_STEP
    while rank <= last and window.want > 0 do
        local size = query.filters and batch_size or math.min(batch_size, window.want)
        local members = sets.members(index, rank, math.min(rank + size - 1, last))
        local reached = members[#members]
        for _, member in ipairs((sets.keep(members, query.others))) do
            budget_bytes = budget_bytes - collect(member)
            if window.want == 0 or budget_bytes <= 0 then
                reached = member
                break
            end
        end
        rank = rank + #members
        if window.want > 0 and (rank >= until_rank or budget_bytes <= 0) then
            local score = redis.call("ZSCORE", index.key, reached)
            return { rows = rows, state = { window = window, member = reached, score = score } }
        end
    end
    return { rows = rows }
end

-- Goes along a list of members for one step, and leaves the rest with the caller.
local function read_list(query, window, members, at, last)
    local rows, unread = {}, {}
    local collect, budget_bytes = collector(query, window, rows), steps.limit(BYTES_PER_STEP)
    while at <= last and window.want > 0 and budget_bytes > 0 do
        at, budget_bytes = at + 1, budget_bytes - collect(members[at])
    end
    for rest = at, last do
        unread[#unread + 1] = members[rest]
    end
    return { rows = rows, later = { unread = unread }, state = window.want > 0 and { window = window } }
end

-- How many matches to skip, and how many to return. Without filters, the members to read are already the page.
local function open_window(query)
    if not query.filters then
        return { skip = 0, want = ENDLESS }
    end
    local skip, want = sets.window(query.start, query.stop, ENDLESS)
    return { skip = skip, want = want }
end

local function begin_walk(query, first, last)
    local total = last - first + 1
    if query.filters then
        return walk(query, open_window(query), first, last), total
    end
    local skip, count = sets.window(query.start, query.stop, total)
    -- With stop = -1 there is no limit on the rows, because members may be added between steps.
    return walk(query, { skip = 0, want = query.stop == -1 and ENDLESS or count }, first + skip, last), total
end

local function begin_intersection(query, first, last)
    local estimate, start, stop = sets.estimate(query), query.start, query.stop
    if query.filters then
        if estimate.size > SMALL_INDEX then
            return begin_walk(query, first, last)
        end
        start, stop = 0, -1
    end
    local enough = (start < 0 or stop < 0) and ENDLESS or stop + 1
    local members, before, total = sets.matches(query, estimate, first, last, enough, steps.limit(MOST_VISITS))
    if not members then
        local state = { estimate = estimate, start = start, stop = stop }
        return { rows = {}, later = { large_intersection = true }, state = state }
    end
    local skip, count = sets.window(start, stop, total)
    return read_list(query, open_window(query), members, before + skip + 1, before + skip + count), total
end

local function step(query, state, batch)
    if state and not state.member then
        -- Some may have left an index since they were listed.
        local members = sets.keep(batch, { query.index.key, unpack(query.others) })
        return read_list(query, state.window or open_window(query), members, 1, #members)
    end
    local index = query.index
    local first, last = sets.ranks_between(index, index.min, index.max)
    if state then
        return walk(query, state.window, sets.rank_after(index, state.member, state.score), last)
    end
    return (#query.others == 0 and begin_walk or begin_intersection)(query, first, last)
end

return steps.run(function(query, state, batch)
    local result, total = step(query, state, batch)
    result.head = total and not query.scored and (query.filters and -1 or total) or nil
    return result
end)
