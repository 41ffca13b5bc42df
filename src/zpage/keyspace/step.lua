#!lua flags=no-writes,allow-cross-slot-keys
-- One bounded step of a scan: lists the next keys of this node, and returns those that meet the criteria.
--
-- KEYS     none
-- ARGV[1]  the criteria of filter.lua, in MessagePack
-- ARGV[2]  the SCAN cursor
-- ARGV[3]  about how many keys to look at
-- ARGV[4…] keys that the last step left unchecked. If there are any, the cursor stays where it is
-- Reply    MessagePack: [next cursor, keys left unchecked, keys, ttls, types, sizes, values]

local filter = require("keyspace.filter")

-- Keys are checked while SCAN has left them in the processor's cache, which saves a tenth of the time.
local KEYS_PER_BATCH = 100

local criteria, cursor, count = cmsgpack.unpack(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local left_over = { unpack(ARGV, 4) }

local found, add = filter.open(criteria, #left_over == 0)
local unchecked
if #left_over > 0 then
    unchecked = add(left_over)
else
    repeat
        local keys
        cursor, keys = filter.scan(criteria, cursor, math.min(count, KEYS_PER_BATCH))
        unchecked, count = add(keys), count - KEYS_PER_BATCH
    until unchecked or count <= 0 or cursor == "0"
end
return cmsgpack.pack({ cursor, unchecked or {}, found.keys, found.ttls, found.types, found.sizes, found.values })
