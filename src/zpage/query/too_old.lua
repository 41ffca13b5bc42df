#!lua flags=no-writes
-- Tells a client that reads records directly which values Keep(age=...) no longer keeps.
--
-- Keys and arguments: see rows/partition.lua.
--   interim_age   optional: the `keep_age` during a migration, when the state may still be in an earlier format
--
-- Result: a list of ranges {low, high} of sort keys.

local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")

if partition.request.interim_age then
  partition.keep_age = partition.request.interim_age
  return { "ok", lifetimes.too_old() }
end
return partition.run(lifetimes.too_old)
