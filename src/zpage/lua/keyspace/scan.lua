#!lua flags=no-writes,allow-cross-slot-keys
-- One bounded step of a scan: lists the next keys of this node, and returns those that meet the criteria.
--
-- KEYS     none
-- ARGV[1]  the criteria of sieve.lua, in MessagePack
-- ARGV[2]  the SCAN cursor
-- ARGV[3]  the SCAN count
-- ARGV[4…] keys that the last step left unchecked. If there are any, the cursor stays where it is
-- Reply    MessagePack: [next cursor, keys left unchecked, keys, ttls, types, sizes, values]

local sieve = require("keyspace.sieve")

local criteria, cursor, count = cmsgpack.unpack(ARGV[1]), ARGV[2], ARGV[3]
local keys = { unpack(ARGV, 4) }

local scanned = #keys == 0
if scanned then
    cursor, keys = sieve.scan(criteria, cursor, count)
end
local found, unchecked = sieve.sift(criteria, keys, scanned, sieve.BUDGET_BYTES)
return cmsgpack.pack({ cursor, unchecked, found.keys, found.ttls, found.types, found.sizes, found.values })
