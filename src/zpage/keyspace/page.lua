#!lua flags=no-writes
-- One page, with the total, of a sorted set, list, set, hash or stream.
--
-- A range of a sorted set is turned into ranks by counting, because LIMIT would walk the whole offset.
--
-- KEYS[1]  the key
-- ARGV[1]  absent to read the key as one record, for a join that leads to another node or shard. Otherwise MessagePack:
--            offset, size, desc
--            range     of a sorted set: ["score", min, max] as for ZCOUNT, or ["prefix", min, max] as for ZLEXCOUNT
--            join      the pieces of a record's key, between which the member goes
--            total, bookmark    from a "more" reply
-- Reply    {"page", type, total, members, details (see `slices`), records (see `read_record`)}
--          {"more", type, total, bookmark}   the page is further on: call again
--          {"unpageable", type}              the key is of another type, or of type "none"
--          {"not sorted", type}              a range was given, and the key is no sorted set
--          {"scores differ", type}           a prefix was given, and members are not in the order of their bytes

-- {type, content}: a hash's fields and values, a string's value, or false for any other type and for none.
local function read_record(key)
    local key_type = redis.call("TYPE", key).ok
    local command = (key_type == "hash" and "HGETALL") or (key_type == "string" and "GET")
    return { key_type, command and redis.call(command, key) }
end

if not ARGV[1] then
    return read_record(KEYS[1])
end

local LENGTH = { zset = "ZCARD", list = "LLEN", set = "SCARD", hash = "HLEN", stream = "XLEN" }
local COUNTING = { score = { "ZCOUNT", "+inf" }, prefix = { "ZLEXCOUNT", "+" } }

local SORTED_UP_TO = 1000
local BATCH_MEMBERS = 250
local BATCH_BYTES = 128 * 1024
local BATCHES_PER_CALL = 8

local function unzip(flat)
    local members, details = {}, {}
    for at = 1, #flat / 2 do
        members[at], details[at] = flat[2 * at - 1], flat[2 * at]
    end
    return members, details
end

-- `read_batch(cursor)` gives the next cursor (nil at the end), then the members and details it passed over.
local function walk(read_batch, first, last, bookmark)
    local cursor, passed = unpack(bookmark)
    local members, details, batches = {}, {}, 0
    while cursor and passed <= last do
        if batches == BATCHES_PER_CALL and #members == 0 then
            return nil, nil, { cursor, passed }
        end
        local some, their_details
        cursor, some, their_details = read_batch(cursor)
        for at = math.max(first - passed, 0) + 1, math.min(last - passed + 1, #some) do
            members[#members + 1], details[#details + 1] = some[at], their_details[at]
        end
        passed, batches = passed + #some, batches + 1
    end
    return members, details
end

local function batch_size(key, total)
    local bytes = redis.pcall("MEMORY", "USAGE", key)
    local member_bytes = type(bytes) == "number" and bytes / total or 1000 -- on a host that lacks the command
    return math.min(BATCH_MEMBERS, math.ceil(BATCH_BYTES / member_bytes))
end

local function scanner(command, key, total, split)
    local count = batch_size(key, total)
    return function(cursor)
        local reply = redis.call(command, key, cursor, "COUNT", count)
        return reply[1] ~= "0" and reply[1] or nil, split(reply[2])
    end
end

local function sorted(members, first, last)
    table.sort(members)
    return { unpack(members, first + 1, last + 1) }
end

local function reverse(list)
    for at = 1, #list / 2 do
        list[at], list[#list + 1 - at] = list[#list + 1 - at], list[at]
    end
end

-- Each of these reads positions `first` to `last` (from 0, inclusive) of a key of its type, in ascending order, and
-- returns the members, then each one's score, value or fields. Sets, hashes and streams have no access by position and
-- must be walked. After BATCHES_PER_CALL batches short of the page, the walk returns nil, nil and a bookmark:
-- {where it stopped, how many members it has passed}.
local slices = {}

function slices.zset(key, first, last)
    return unzip(redis.call("ZRANGE", key, first, last, "WITHSCORES"))
end

function slices.list(key, first, last)
    return redis.call("LRANGE", key, first, last), {}
end

function slices.set(key, first, last, total, bookmark)
    if total <= SORTED_UP_TO then
        return sorted(redis.call("SMEMBERS", key), first, last), {}
    end
    local read_batch = scanner("SSCAN", key, total, function(members) return members, {} end)
    return walk(read_batch, first, last, bookmark or { "0", 0 })
end

function slices.hash(key, first, last, total, bookmark)
    if total <= SORTED_UP_TO then
        local fields = sorted(redis.call("HKEYS", key), first, last)
        -- HLEN still counts fields that have just expired, so the page may have none.
        return fields, #fields > 0 and redis.call("HMGET", key, unpack(fields)) or {}
    end
    return walk(scanner("HSCAN", key, total, unzip), first, last, bookmark or { "0", 0 })
end

function slices.stream(key, first, last, total, bookmark)
    local command, start, finish = "XRANGE", "-", "+"
    local from_end = first > total - 1 - last
    if from_end then
        command, start, finish, first, last = "XREVRANGE", "+", "-", total - 1 - last, total - 1 - first
    end
    local count = math.min(batch_size(key, total), last + 1)
    local function read_batch(cursor)
        local ids, fields = {}, {}
        for at, entry in ipairs(redis.call(command, key, cursor, finish, "COUNT", count)) do
            ids[at], fields[at] = entry[1], entry[2]
        end
        return #ids == count and "(" .. ids[count] or nil, ids, fields
    end
    local ids, fields, stopped = walk(read_batch, first, last, bookmark or { start, 0 })
    if ids and from_end then
        reverse(ids)
        reverse(fields)
    end
    return ids, fields, stopped
end

local key, request = KEYS[1], cmsgpack.unpack(ARGV[1])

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
    reverse(members)
    reverse(details)
end

local joined = {}
for at = 1, request.join and #members or 0 do
    joined[at] = read_record(table.concat(request.join, members[at]))
end
return { "page", key_type, total, members, details, joined }
