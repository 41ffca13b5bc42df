#!lua flags=no-writes,no-cluster
-- Takes over from find.lua when an intersection is too large for one script. It stores nothing on the server.
--
-- A pass goes through the smallest set and counts the matches. They come in no useful order, so the client has to
-- sort them (see steps.lua). To keep that sort small, two bounds are set around the page beforehand, from a
-- random sample. Matches outside them are only counted. In the rare case that the page turns out to reach
-- beyond a bound, the pass runs again with wider ones.
--
-- If the index that gives the order is about as small, the pass goes through that instead, from the end that
-- `start` counts from. A match's position then stands in for its score, and the bounds are exact.
--
-- A bound is {score, member}, and stands just before that place in the order. A missing one excludes nothing.
--
-- KEYS   none
-- ARGV   as for find.lua. The first state is {estimate, start, stop}: see sorted_sets.lua, and ZRANGE
-- Reply  no rows. The last step gives the total, picks the matches and hands back to find.lua

local sets = require("oncedb.sorted_sets")
local steps = require("oncedb.steps")

local PROBES_PER_STEP = 6000
local PROBES_PER_READ = 500
local MOST_SAMPLED = 2000
-- How far a bound stands from the page, in standard deviations of the sample.
local MARGIN = 3

local function is_before(score, member, bound)
    return score < bound[1] or score == bound[1] and sets.precedes(member, bound[2])
end

local function bound_at(index, rank)
    local member, score = unpack(sets.members(index, rank, rank, "WITHSCORES"))
    return { tonumber(score), member }
end

-- Returns a function that gives the matches among some members of `key`, their scores, and the probes it took.
local function matcher(query, key)
    local index, others = query.index, {}
    for _, other in ipairs(query.others) do
        others[#others + 1] = other ~= key and other or nil
    end
    if key == index.key then
        return function(members)
            local kept, probes = sets.keep(members, others)
            return kept, nil, probes
        end
    end
    local first, last = sets.ranks_between(index, index.min, index.max)
    local lowest, highest = math.huge, -math.huge
    if first <= last then
        lowest, highest = bound_at(index, first)[1], bound_at(index, last)[1]
    end
    return function(members)
        local kept, probes = sets.keep(members, others)
        local texts = #kept > 0 and redis.call("ZMSCORE", index.key, unpack(kept))
        local matches, scores, count = {}, {}, 0
        for at = 1, #kept do
            local score = texts[at] and texts[at] + 0
            if score and score >= lowest and score <= highest then
                count = count + 1
                matches[count], scores[count] = kept[at], score
            end
        end
        return matches, scores, probes + #kept
    end
end

local function sampled_bounds(query, state)
    local estimate = state.estimate
    local drawn = math.ceil(math.min(estimate.size / 50, MOST_SAMPLED / #query.others))
    local sample = matcher(query, estimate.smallest)(redis.call("ZRANDMEMBER", estimate.smallest, -drawn))
    for at, member in ipairs(sample) do
        sample[at] = sets.rank_of(query.index, member)
    end
    table.sort(sample)

    -- Where the match at `position` should fall in the sample, give or take the margin.
    local function place(position, side)
        local expected = position * drawn / estimate.size
        local margin = MARGIN * math.sqrt(math.abs(expected)) + 6 * 4 ^ state.misses
        return math.floor((position < 0 and #sample or 0) + expected + side * margin)
    end
    local low, high = sample[math.min(place(state.start, -1), #sample)], sample[math.max(place(state.stop, 1), 1)]
    return low and bound_at(query.index, low), high and bound_at(query.index, high)
end

local function begin(query, state)
    local index, estimate, start, stop = query.index, state.estimate, state.start, state.stop
    local first, last = sets.ranks_between(index, index.min, index.max)
    state.misses = state.misses and state.misses + 1 or 0
    state.member, state.total, state.before, state.inside = nil, 0, 0, 0
    if estimate.smallest == index.key or last - first < estimate.size * 1.5 then
        state.source = { key = index.key, min = index.min, max = index.max, reverse = start < 0 }
        state.low, state.high = { start, "" }, (start < 0) == (stop < 0) and { stop + 1, "" } or nil
    else
        state.source = { key = estimate.smallest, min = "-inf", max = "+inf", reverse = false }
        state.low, state.high = sampled_bounds(query, state)
    end
end

local function finish(query, state, later)
    local skip, count = sets.window(state.start, state.stop, state.total)
    if count == 0 or (state.before <= skip and skip + count <= state.before + state.inside) then
        later.pick = { skip - state.before, count }
        return { rows = {}, later = later, state = {}, head = query.filters and -1 or state.total }
    end
    begin(query, state)
    return { rows = {}, later = { pick = { 0, 0 }, large_intersection = true }, state = state }
end

return steps.run(function(query, state)
    if not state.source then
        begin(query, state)
    end
    local source, low, high = state.source, state.low, state.high
    local match = matcher(query, source.key)
    local rank, last = sets.ranks_between(source, source.min, source.max)
    rank = state.member and sets.rank_after(source, state.member, state.score) or rank

    local batch_size, budget = math.ceil(PROBES_PER_READ / #query.others), PROBES_PER_STEP
    local total, before, later = state.total, state.before, { members = {}, scores = {} }
    while rank <= last and budget > 0 do
        local members = sets.members(source, rank, math.min(rank + batch_size - 1, last))
        local matches, scores, probes = match(members)
        for at = 1, #matches do
            local member = matches[at]
            local score = scores and scores[at] or source.reverse and -(total + at) or total + at - 1
            if low and score <= low[1] and is_before(score, member, low) then
                before = before + 1
            elseif not high or score <= high[1] and is_before(score, member, high) then
                local size = #later.members + 1
                later.members[size], later.scores[size] = member, score
            end
        end
        rank, budget, total, state.member = rank + #members, budget - probes, total + #matches, members[#members]
    end
    state.total, state.before, state.inside = total, before, state.inside + #later.members
    if rank > last then
        return finish(query, state, later)
    end
    state.score = redis.call("ZSCORE", source.key, state.member)
    later.large_intersection = true
    return { rows = {}, later = later, state = state }
end)
