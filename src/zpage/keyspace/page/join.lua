#!lua flags=no-writes
-- Reads one joined record on a cluster, where page.lua cannot reach the nodes that hold them.
--
-- KEYS[1]  the record
-- Reply    {type, content}, as in records.lua

local records = require("keyspace.page.records")

return records.read(KEYS[1])
