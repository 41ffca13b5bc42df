#!lua flags=no-cluster
-- XINSERT and XINSERTDESC: adds an integer to a sorted list.
--
-- KEYS     none
-- ARGV[1]  {key, number, direction}, in MessagePack. The direction is 1 to ascend and -1 to descend
-- Reply    the position, or -1 if the number is already there. Or an error: BADLIST or WRONGTYPE

local integers = require("oncedb.lists.integers")

-- A list up to this long is checked whole. In a longer one, only the items that the search meets are.
local CHECKED_WHOLE = 2000

local query = cmsgpack.unpack(ARGV[1])
local key, number = query.key, query.number

local list = integers.open(key)
if list.direction == -query.direction then
    local right = list.direction == 1 and "ascends. Use XINSERT." or "descends. Use XINSERTDESC."
    return redis.error_reply("BADLIST " .. key .. " " .. right)
end
if list.size <= CHECKED_WHOLE then
    integers.check(key, redis.call("LRANGE", key, 0, -1))
end

list.direction = query.direction
local position, successor, present = integers.seek(list, number)
if present then
    return -1
elseif successor then
    redis.call("LINSERT", key, "BEFORE", successor, number)
else
    redis.call("RPUSH", key, number)
end
return position
