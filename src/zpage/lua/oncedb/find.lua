#!lua flags=no-writes,no-cluster
-- FIND, ZHSEARCH and the ZRANGEHMGET family: reads hashes in the order of a sorted set.
--
-- KEYS   none
-- ARGV   as in steps.lua. The query holds
--          index        the sorted set that gives the order (see ranks.lua)
--          others       the keys of other sorted sets that must hold the member too
--          everyone     with others: the key of the sorted set of all ids
--          prefix       what goes before a member to name its hash
--          columns      see columns.lua
--          filters      true if any column is a condition
--          start, stop  which matches to return, as in ZRANGE. With filters the only negative one is stop = -1
--          scored       true for the ZRANGEHMGET family
-- Reply  if scored: rows of the member, its score, the values and two nils.
--        Otherwise: the total (-1 with filters), then rows of the key and the values

local collector = require("oncedb.collector")
local intersect = require("oncedb.intersect")
local ranks = require("oncedb.ranks")
local steps = require("oncedb.steps")

local MEMBERS_PER_READ = 100
local MEMBERS_PER_STEP = 2000
local BYTES_PER_STEP = 512 * 1024
local ENDLESS = 2 ^ 53

-- A scan intersects its indexes first if one is this small. Otherwise it probes them as it goes.
local SMALL_INDEX = 50000

-- Goes along the index from `rank` for one step.
local function walk(query, window, rank, last)
    local index, rows = query.index, {}
    local collect = collector(query, window, rows)
    local until_rank, budget_bytes = rank + MEMBERS_PER_STEP, BYTES_PER_STEP
    while rank <= last and window.want > 0 do
        local size = query.filters and MEMBERS_PER_READ or math.min(MEMBERS_PER_READ, window.want)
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
            local score = redis.call("ZSCORE", index.key, reached)
            return { rows = rows, state = { window = window, member = reached, score = score } }
        end
    end
    return { rows = rows }
end

-- Goes along a list of members for one step, and puts off the rest. `waiting` batches were put off before.
local function read_list(query, window, members, at, last, waiting)
    local rows, batches = {}, {}
    local collect = collector(query, window, rows)
    local until_at, budget_bytes = at + MEMBERS_PER_STEP, BYTES_PER_STEP
    while at <= last and at < until_at and window.want > 0 and budget_bytes > 0 do
        at, budget_bytes = at + 1, budget_bytes - collect(members[at])
    end
    if window.want == 0 then
        return { rows = rows }
    end
    for final = last, at, -MEMBERS_PER_STEP do
        batches[#batches + 1] = { unpack(members, math.max(at, final - MEMBERS_PER_STEP + 1), final) }
    end
    waiting = waiting + #batches
    return { rows = rows, batches = batches, state = waiting > 0 and { window = window, waiting = waiting } }
end

-- How many of `total` matches lie before the query's start, and how many lie from there to its stop.
local function locate(query, total)
    local start = query.start < 0 and math.max(total + query.start, 0) or query.start
    local stop = query.stop < 0 and total + query.stop or math.min(query.stop, total - 1)
    return start, math.max(stop - start + 1, 0)
end

local function begin_scan(query, first, last)
    local skip, want = locate(query, ENDLESS)
    local window = { skip = skip, want = want }
    if #query.others == 0 or intersect.smallest(query.index, query.others) > SMALL_INDEX then
        return walk(query, window, first, last), -1
    end
    local members, before, count = intersect.matches(query, first, last, ENDLESS)
    return read_list(query, window, members, before + 1, before + count, 0), -1
end

local function begin_range(query, first, last)
    local total = last - first + 1
    local skip, count = locate(query, total)
    -- Members may join between steps, and must not push the last ones out of an open-ended window.
    return walk(query, { skip = 0, want = query.stop == -1 and ENDLESS or count }, first + skip, last), total
end

local function begin_intersection(query, first, last)
    local enough = (query.start < 0 or query.stop < 0) and ENDLESS or query.stop + 1
    local members, before, total = intersect.matches(query, first, last, enough)
    local skip, count = locate(query, total)
    return read_list(query, { skip = 0, want = count }, members, before + skip + 1, before + skip + count, 0), total
end

return steps.run(function(query, state, batch)
    local index = query.index
    if batch then
        -- Some may have left an index since they were listed.
        local members = intersect.keep(batch, { index.key, unpack(query.others) })
        return read_list(query, state.window, members, 1, #members, state.waiting - 1)
    end
    local first, last = ranks.between(index, index.min, index.max)
    if state then
        return walk(query, state.window, ranks.after(index, state.member, state.score), last)
    end
    local begin = query.filters and begin_scan or #query.others == 0 and begin_range or begin_intersection
    local result, total = begin(query, first, last)
    result.head = not query.scored and total or nil
    return result
end)
