#!lua flags=no-writes,no-cluster
-- XRANGE: the items of a sorted list between two integers. A stream gets Redis's own XRANGE.
--
-- KEYS     none
-- ARGV[1]  {key, low, high, crossed}, in MessagePack. `crossed` says that low is above high
-- Reply    the items, in the list's order. Or an error: BADLIST or WRONGTYPE

local integers = require("oncedb.lists.integers")

local query = cmsgpack.unpack(ARGV[1])
local key, low, high = query.key, query.low, query.high
if redis.call("TYPE", key).ok == "stream" then
    return redis.pcall("XRANGE", key, low, high)
end

local list = integers.open(key)
if list.size > 0 and query.crossed then
    return redis.error_reply("BADLIST XRANGE takes the low bound first, whichever way the list runs.")
end
local first = integers.seek(list, list.direction < 0 and high or low)
local beyond, _, present = integers.seek(list, list.direction < 0 and low or high)
local last = present and beyond or beyond - 1
return first <= last and integers.check(key, redis.call("LRANGE", key, first, last)) or {}
