-- Reads positions `first` to `last` (from 0, inclusive) of a key of each type, in its ascending order.
--
-- Each reader returns the members, then each one's score, value or fields. Sets, hashes and streams have no
-- access by position and must be walked. After BATCHES_PER_CALL batches short of the page, it returns
-- nil, nil and a bookmark: {where it stopped, how many members it has passed}.

local slices = {}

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

function slices.reverse(list)
    for at = 1, #list / 2 do
        list[at], list[#list + 1 - at] = list[#list + 1 - at], list[at]
    end
end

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
        slices.reverse(ids)
        slices.reverse(fields)
    end
    return ids, fields, stopped
end

return slices
