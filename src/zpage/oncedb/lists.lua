#!lua flags=no-cluster
-- The commands for a list of integers that is sorted one way or the other. Positions count from 0.
--
-- KEYS     none
-- ARGV[1]  {command, key, numbers}, in MessagePack
-- Reply    xinsert, xinsertdesc  the position, or -1 if the number is already there
--          xsearch               the position as a string, "-1" if the number is absent, or nil if the key is
--          xrange                the items between two numbers, in the list's order. A stream gets Redis's own XRANGE
--          Or an error: BADLIST or WRONGTYPE

local bisect = require("oncedb.bisect")
local lookups = require("keyspace.lookups")

-- An insert checks every item of a list up to this long. In a longer one, it checks those that its search meets.
local CHECKED_WHOLE = 2000

local query = cmsgpack.unpack(ARGV[1])
local command, key, number, high = query.command, query.key, unpack(query.numbers)
if command == "xrange" and redis.call("TYPE", key).ok == "stream" then
    return redis.pcall("XRANGE", key, number, high)
end

local function checked(items)
    for at = 1, #items do
        if not string.find(items[at], "^%-?%d+$") then
            error(redis.error_reply("BADLIST " .. key .. " holds an item that is not an integer. Remove that item."))
        end
    end
    return items
end

local function item_at(position)
    return checked({ redis.call("LINDEX", key, position) })[1]
end

-- A list of fewer than two different numbers neither ascends nor descends.
local size, ascends, descends = redis.call("LLEN", key), false, false
if size > 0 then
    local first, last = item_at(0), item_at(-1)
    ascends, descends = lookups.gt(first)(last), lookups.lt(first)(last)
end

-- The position of the first item that does not come before `wanted`; that item; and whether they are equal.
local function seek(wanted)
    local at_least, at_most = lookups.gte(wanted), lookups.lte(wanted)
    local is_reached = descends and at_most or at_least
    local position = bisect.first(0, size - 1, function(at) return is_reached(item_at(at)) end)
    local item = position < size and item_at(position)
    return position, item, at_least(item) and at_most(item)
end

if command == "xsearch" then
    local position, _, is_present = seek(number)
    return size > 0 and string.format("%d", is_present and position or -1)
elseif command == "xrange" then
    if size > 0 and lookups.gt(high)(number) then
        return redis.error_reply("BADLIST XRANGE takes the low bound first, whichever way the list runs.")
    end
    local first = seek(descends and high or number)
    local beyond, _, is_present = seek(descends and number or high)
    local last = is_present and beyond or beyond - 1
    return first <= last and checked(redis.call("LRANGE", key, first, last)) or {}
end

if (command == "xinsert" and descends) or (command == "xinsertdesc" and ascends) then
    local advice = ascends and " ascends. Use XINSERT." or " descends. Use XINSERTDESC."
    return redis.error_reply("BADLIST " .. key .. advice)
elseif size <= CHECKED_WHOLE then
    checked(redis.call("LRANGE", key, 0, -1))
end
descends = command == "xinsertdesc"
local position, successor, is_present = seek(number)
if is_present then
    return -1
elseif successor then
    redis.call("LINSERT", key, "BEFORE", successor, number)
else
    redis.call("RPUSH", key, number)
end
return position
