#!lua flags=no-writes
-- One page, with the total, of a sorted set, list, set, hash or stream.
--
-- A range of a sorted set is turned into ranks by counting, because LIMIT would walk the whole offset.
--
-- KEYS[1]  the key
-- ARGV[1]  MessagePack:
--            offset, size, desc
--            range     of a sorted set: ["score", min, max] as for ZCOUNT, or ["prefix", min, max] as for ZLEXCOUNT
--            join      the pieces of a record's key, between which the member goes
--            total, bookmark    from a "more" reply
-- Reply    {"page", type, total, members, details (see slices.lua), records (see records.lua)}
--          {"more", type, total, bookmark}   the page is further on: call again
--          {"unpageable", type}              the key is of another type, or of type "none"
--          {"not sorted", type}              a range was given, and the key is no sorted set
--          {"scores differ", type}           a prefix was given, and members are not in the order of their bytes

local records = require("keyspace.page.records")
local slices = require("keyspace.page.slices")

local key, request = KEYS[1], cmsgpack.unpack(ARGV[1])

local LENGTH = { zset = "ZCARD", list = "LLEN", set = "SCARD", hash = "HLEN", stream = "XLEN" }
local COUNTING = { score = { "ZCOUNT", "+inf" }, prefix = { "ZLEXCOUNT", "+" } }

local function score_at(rank)
    return tonumber(redis.call("ZRANGE", key, rank, rank, "WITHSCORES")[2])
end

-- The rank at which the range starts, and how many members it holds.
local function locate(length, by, min, max)
    local command, top = unpack(COUNTING[by])
    return length - redis.call(command, key, min, top), redis.call(command, key, min, max)
end

local key_type = redis.call("TYPE", key).ok
if not LENGTH[key_type] then
    return { "unpageable", key_type }
end

local start, total = 0, request.total or redis.call(LENGTH[key_type], key)
if request.range then
    if key_type ~= "zset" then
        return { "not sorted", key_type }
    end
    if request.range[1] == "prefix" and score_at(0) ~= score_at(-1) then
        return { "scores differ", key_type }
    end
    start, total = locate(total, unpack(request.range))
end

local first, last = request.offset, math.min(request.offset + request.size, total) - 1
if first > last then
    return { "page", key_type, total, {}, {}, {} }
end
if request.desc then
    first, last = total - 1 - last, total - 1 - first
end

local members, details, bookmark = slices[key_type](key, start + first, start + last, total, request.bookmark)
if bookmark then
    return { "more", key_type, total, bookmark }
end
if request.desc then
    slices.reverse(members)
    slices.reverse(details)
end

local joined = {}
for at = 1, request.join and #members or 0 do
    joined[at] = records.read(table.concat(request.join, members[at]))
end
return { "page", key_type, total, members, details, joined }
