#!lua flags=no-writes,no-cluster
-- XSEARCH: finds an integer in a sorted list.
--
-- KEYS     none
-- ARGV[1]  {key, number}, in MessagePack
-- Reply    the position as a string, "-1" if it is absent, nil if the key is. Or an error: BADLIST or WRONGTYPE

local integers = require("oncedb.lists.integers")

local query = cmsgpack.unpack(ARGV[1])
local list = integers.open(query.key)
local position, _, present = integers.seek(list, query.number)
return list.size > 0 and string.format("%d", present and position or -1)
