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

-- The leading `enough` matches, if they can be had for less than sorting them all. That is the whole saving:
-- the total then takes a ZINTERCARD, which visits the same members as ZINTER.
local function walk_to_page(query, last, enough)
    local share = expected_share(query.others, query.everyone)
    local matches, stretch = (last + 1) * share, enough / share
    -- Measured in members walked. It also bounds the walk, for sets that are not independent.
    local sorting = math.floor(matches * math.log(matches + 1) / 7)
    if stretch < sorting * 0.75 then
        local batch = math.min(WALK_BATCH, math.ceil(stretch / 4) + 10)
        local found = walk(query.index, query.others, 0, math.min(sorting, last), enough, batch)
        return #found >= enough and found
    end
end

-- The matches of find.lua's query between two ranks: a list that holds at least the leading `enough` of them,
-- how many of its items come before the first match, and how many matches there are.
function intersect.matches(query, first, last, enough)
    local index, others = query.index, query.others
    local bounded = last - first + 1 < redis.call("ZCARD", index.key)
    if bounded and last - first < intersect.smallest(index, others) / WALK_COST then
        local found = walk(index, others, first, last, math.huge, WALK_BATCH)
        return found, 0, #found
    end
    local leading = not bounded and walk_to_page(query, last, enough)
    if leading then
        return leading, 0, redis.call("ZINTERCARD", #others + 1, index.key, unpack(others))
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
