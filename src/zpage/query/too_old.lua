#!lua flags=no-writes
-- Tells a client that reads hashes directly which values Keep(age=...) no longer keeps.
--
-- Keys and arguments: see rows/partition.lua.
--
-- Result: a list of ranges {low, high} of sort keys.

return require("rows.partition").run(require("storage.lifetimes").too_old)
