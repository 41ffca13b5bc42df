#!lua flags=no-writes
-- Reads one joined record where paging.lua cannot reach it: on a cluster, or on a host with several shards.
--
-- KEYS[1]  the record
-- Reply    {type, content}, as in records.lua

local records = require("keyspace.page.records")

return records.read(KEYS[1])
