-- Reads a sorted set by rank, which costs the same at any depth. Ranks count from 0 in the order of reading.
--
-- An index is {key, min, max, reverse}: the bounds are written as ZCOUNT takes them.

local bisect = require("oncedb.bisect")

local ranks = {}

local byte = string.byte

-- Stands for a total that is not known.
ranks.ENDLESS = 2 ^ 53

-- How many of `total` items lie before `start`, and how many from there to `stop`. Both are as in ZRANGE.
function ranks.window(start, stop, total)
    start = start < 0 and math.max(total + start, 0) or start
    stop = stop < 0 and total + stop or math.min(stop, total - 1)
    return start, math.max(stop - start + 1, 0)
end

-- The first and last rank whose score lies from `min` to `max`.
function ranks.between(index, min, max)
    local key = index.key
    local onward = redis.call("ZCOUNT", key, index.reverse and "-inf" or min, index.reverse and max or "+inf")
    local first = redis.call("ZCARD", key) - onward
    return first, first + redis.call("ZCOUNT", key, min, max) - 1
end

function ranks.members(index, first, last, ...)
    return redis.call(index.reverse and "ZREVRANGE" or "ZRANGE", index.key, first, last, ...)
end

function ranks.of(index, member)
    return redis.call(index.reverse and "ZREVRANK" or "ZRANK", index.key, member)
end

-- Byte order, as among equal scores. Lua's own `<` follows the server's locale.
function ranks.precedes(a, b)
    local at = 1
    while at <= #a and byte(a, at) == byte(b, at) do
        at = at + 1
    end
    return (byte(a, at) or -1) < (byte(b, at) or -1)
end

-- The rank that follows the place where `member` stood, even if it has since moved or gone.
function ranks.after(index, member, score)
    if redis.call("ZSCORE", index.key, member) == score then
        return ranks.of(index, member) + 1
    end
    local first, last = ranks.between(index, score, score)
    return bisect.first(first, last, function(rank)
        return ranks.precedes(member, ranks.members(index, rank, rank)[1]) ~= index.reverse
    end)
end

return ranks
