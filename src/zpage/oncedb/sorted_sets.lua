-- Reads OnceDB's indexes, which are sorted sets, and intersects them.
--
-- An index is {key, min, max, reverse}: the bounds are written as ZCOUNT takes them. It is read by rank, which costs
-- the same at any depth. Ranks count from 0 in the order of reading.
--
-- There are two ways to intersect in one go. Walking the index and probing the other sets can stop as soon as a page is
-- full, whereas ZINTER sorts every match but visits only the smallest set. Work is counted in those visits.

local bisect = require("oncedb.bisect")

local sets = {}

local byte = string.byte

local WALK_BATCH = 200
local SAMPLE_MEMBERS = 100

-- In visits: probing a set for a member from Lua, and sorting a match.
local PROBE_COST = 2
local SORT_COST = 2

-- Stands for a total that is not known.
sets.ENDLESS = 2 ^ 53

-- How many of `total` items lie before `start`, and how many from there to `stop`. Both are as in ZRANGE.
function sets.window(start, stop, total)
    start = start < 0 and math.max(total + start, 0) or start
    stop = stop < 0 and total + stop or math.min(stop, total - 1)
    return start, math.max(stop - start + 1, 0)
end

-- The first and last rank whose score lies from `min` to `max`.
function sets.ranks_between(index, min, max)
    local key = index.key
    local onward = redis.call("ZCOUNT", key, index.reverse and "-inf" or min, index.reverse and max or "+inf")
    local first = redis.call("ZCARD", key) - onward
    return first, first + redis.call("ZCOUNT", key, min, max) - 1
end

function sets.members(index, first, last, ...)
    return redis.call(index.reverse and "ZREVRANGE" or "ZRANGE", index.key, first, last, ...)
end

function sets.rank_of(index, member)
    return redis.call(index.reverse and "ZREVRANK" or "ZRANK", index.key, member)
end

-- Byte order, as among equal scores. Lua's own `<` follows the server's locale.
function sets.precedes(a, b)
    local at = 1
    while at <= #a and byte(a, at) == byte(b, at) do
        at = at + 1
    end
    return (byte(a, at) or -1) < (byte(b, at) or -1)
end

-- The rank that follows the place where `member` stood, even if it has since moved or gone.
function sets.rank_after(index, member, score)
    if redis.call("ZSCORE", index.key, member) == score then
        return sets.rank_of(index, member) + 1
    end
    local first, last = sets.ranks_between(index, score, score)
    return bisect.first(first, last, function(rank)
        return sets.precedes(member, sets.members(index, rank, rank)[1]) ~= index.reverse
    end)
end

-- Those of `members` that are in all of `others`, and how many probes it took.
function sets.keep(members, others)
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
function sets.estimate(query)
    local keys, sizes = { query.index.key, unpack(query.others) }, {}
    for _, key in ipairs(keys) do
        sizes[key] = redis.call("ZCARD", key)
    end
    table.sort(keys, function(a, b) return sizes[a] < sizes[b] end)
    local smallest = table.remove(keys, 1)
    local size = sizes[smallest]
    local drawn = math.min(math.floor(size / 20) + 1, math.ceil(SAMPLE_MEMBERS / math.sqrt(#keys)))
    local kept, probes = sets.keep(redis.call("ZRANDMEMBER", smallest, -drawn), keys)
    return { smallest = smallest, size = size, visits = size * probes / drawn, matches = size * #kept / drawn }
end

local function walk(query, first, last, enough, batch)
    local found = {}
    while first <= last and #found < enough do
        local members = sets.members(query.index, first, math.min(first + batch - 1, last))
        for _, member in ipairs((sets.keep(members, query.others))) do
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
function sets.matches(query, estimate, first, last, enough, budget)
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
        return bisect.first(1, #found, function(at) return sets.rank_of(index, found[at]) >= rank end) - 1
    end
    local before = count_below(first)
    return found, before, count_below(last + 1) - before
end

return sets
