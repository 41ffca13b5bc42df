-- Fails as a query would if this server does not let this user write a scratch key.
--
-- Keys and arguments: see rows/partition.lua.

local partition = require("rows.partition")

return partition.read(partition.scratch)
