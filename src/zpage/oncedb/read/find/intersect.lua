-- Finds, in one go, the members of an index (see ranks.lua) that are also in some other sorted sets.
--
-- There are two ways. Walking the index and probing the others can stop as soon as a page is full, whereas
-- ZINTER sorts every match but visits only the smallest set. Work is counted in those visits.

local bisect = require("oncedb.bisect")
local ranks = require("oncedb.read.find.ranks")

local intersect = {}

local WALK_BATCH = 200
local SAMPLE_MEMBERS = 100

-- In visits: probing a set for a member from Lua, and sorting a match.
local PROBE_COST = 2
local SORT_COST = 2

-- Those of `members` that are in all of `others`, and how many probes it took.
function intersect.keep(members, others)
    local probes = 0
    for _, other in ipairs(others) do
        if #members == 0 then
            break
        end
        local scores, kept, count = redis.call("ZMSCORE", other, unpack(members)), {}, 0
        for at = 1, #members do
            if scores[at] then
                count = count + 1
                kept[count] = members[at]
            end
        end
        members, probes = kept, probes + #members
    end
    return members, probes
end

-- {smallest, size}: the key and size of the smallest set. Then, for ZINTER, the expected {visits, matches}.
-- They come from a sample, because sizes alone say nothing of groups that overlap or exclude each other.
function intersect.estimate(query)
    local keys, sizes = { query.index.key, unpack(query.others) }, {}
    for _, key in ipairs(keys) do
        sizes[key] = redis.call("ZCARD", key)
    end
    table.sort(keys, function(a, b) return sizes[a] < sizes[b] end)
    local smallest = table.remove(keys, 1)
    local size = sizes[smallest]
    local drawn = math.min(math.floor(size / 20) + 1, math.ceil(SAMPLE_MEMBERS / math.sqrt(#keys)))
    local kept, probes = intersect.keep(redis.call("ZRANDMEMBER", smallest, -drawn), keys)
    return { smallest = smallest, size = size, visits = size * probes / drawn, matches = size * #kept / drawn }
end

local function walk(query, first, last, enough, batch)
    local found = {}
    while first <= last and #found < enough do
        local members = ranks.members(query.index, first, math.min(first + batch - 1, last))
        for _, member in ipairs((intersect.keep(members, query.others))) do
            found[#found + 1] = member
        end
        first = first + batch
    end
    return found
end

local function zinter(index, others)
    local command = { "ZINTER", #others + 1, index.key, unpack(others) }
    command[#command + 1] = "WEIGHTS"
    command[#command + 1] = "1"
    for _ = 1, #others do
        command[#command + 1] = "0"
    end
    return redis.call(unpack(command))
end

-- The leading `enough` matches, if walking to them costs less than sorting all the matches. Only the sort is
-- saved, because the total still takes a ZINTERCARD, which visits the same members as ZINTER.
local function walk_to_page(query, estimate, last, enough, budget)
    local expected_members = enough * (last + 1) / estimate.matches
    -- It also bounds the walk, for matches that lie late in the index.
    local most_members = math.floor(math.min(estimate.matches * SORT_COST, budget) / PROBE_COST / #query.others)
    if expected_members < most_members * 0.75 then
        local batch = math.min(WALK_BATCH, math.ceil(expected_members / 4) + 10)
        local found = walk(query, 0, math.min(most_members, last), enough, batch)
        return #found >= enough and found
    end
end

-- The matches of find.lua's query between two ranks: a list that holds at least the leading `enough` of them,
-- how many of its items come before the first match, and how many matches there are.
-- Or nothing, if that would take more than `budget` visits.
function intersect.matches(query, estimate, first, last, enough, budget)
    local index, others = query.index, query.others
    local walking, sorting = (last - first + 1) * PROBE_COST * #others, estimate.visits + estimate.matches * SORT_COST
    if walking < math.min(sorting, budget) then
        local found = walk(query, first, last, math.huge, WALK_BATCH)
        return found, 0, #found
    end
    local bounded = last - first + 1 < redis.call("ZCARD", index.key)
    local leading = not bounded and walk_to_page(query, estimate, last, enough, budget - estimate.visits)
    if leading then
        return leading, 0, redis.call("ZINTERCARD", #others + 1, index.key, unpack(others))
    elseif sorting > budget then
        return
    end
    local found = zinter(index, others)
    if not bounded then
        return found, 0, #found
    end
    local function count_below(rank)
        return bisect.first(1, #found, function(at) return ranks.of(index, found[at]) >= rank end) - 1
    end
    local before = count_below(first)
    return found, before, count_below(last + 1) - before
end

return intersect
