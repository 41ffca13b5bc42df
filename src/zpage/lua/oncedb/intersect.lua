-- Finds the members of an index (see ranks.lua) that are also in some other sorted sets, in the index's order.
--
-- There are two ways. Walking the index and probing the others can stop as soon as a page is full, whereas
-- ZINTER sorts every match but visits only the smallest set.

local bisect = require("oncedb.bisect")
local ranks = require("oncedb.ranks")

local intersect = {}

local WALK_BATCH = 200

-- Walking over a member takes about this many times as long as ZINTER's visit to one.
local WALK_COST = 3

-- Those of `members` that are in all of `others`.
function intersect.keep(members, others)
    for _, other in ipairs(others) do
        if #members == 0 then
            break
        end
        local scores, kept = redis.call("ZMSCORE", other, unpack(members)), {}
        for at = 1, #members do
            if scores[at] then
                kept[#kept + 1] = members[at]
            end
        end
        members = kept
    end
    return members
end

function intersect.smallest(index, others)
    local size = redis.call("ZCARD", index.key)
    for _, other in ipairs(others) do
        size = math.min(size, redis.call("ZCARD", other))
    end
    return size
end

local function walk(index, others, first, last, enough, batch)
    local found = {}
    while first <= last and #found < enough do
        local members = ranks.members(index, first, math.min(first + batch - 1, last))
        for _, member in ipairs(intersect.keep(members, others)) do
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

-- The share of the index that matches, if the sets are independent and drawn from `everyone`.
local function expected_share(others, everyone)
    local share, population = 1, redis.call("ZCARD", everyone)
    for _, other in ipairs(others) do
        share = share * math.min(1, redis.call("ZCARD", other) / math.max(1, population))
    end
    return share
end

-- The matches of find.lua's query between two ranks: a list that holds at least the leading `enough` of them,
-- how many of its items come before the first match, and how many matches there are.
function intersect.matches(query, first, last, enough)
    local index, others = query.index, query.others
    local smallest = intersect.smallest(index, others)
    if last - first < smallest / WALK_COST then
        local found = walk(index, others, first, last, math.huge, WALK_BATCH)
        return found, 0, #found
    end
    local bounded = last - first + 1 < redis.call("ZCARD", index.key)
    local reach = math.floor(smallest / WALK_COST / 2)
    if not bounded and enough <= reach then
        -- ZINTERCARD visits the same members as ZINTER, so a walk saves only the sorting of the matches.
        local share = expected_share(others, query.everyone)
        local stretch, saving = enough / share, (last + 1) * share
        local batch = math.min(WALK_BATCH, math.ceil(stretch / 4) + 10)
        local found = stretch < math.min(reach, saving) / 2 and walk(index, others, 0, reach, enough, batch)
        if found and #found >= enough then
            return found, 0, redis.call("ZINTERCARD", #others + 1, index.key, unpack(others))
        end
    end
    local found = zinter(index, others)
    if not bounded then
        return found, 0, #found
    end
    local function count_below(rank)
        return bisect(1, #found, function(at) return ranks.of(index, found[at]) >= rank end) - 1
    end
    local before = count_below(first)
    return found, before, count_below(last + 1) - before
end

return intersect
