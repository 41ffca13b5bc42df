#!lua flags=no-writes
-- Tells a client that reads hashes directly which values Keep(age=...) no longer keeps.
--
-- Keys and arguments: see index/partition.lua.
--
-- Result: a list of ranges {low, high} of sort keys.

return require("index.partition").run(require("index.lifetimes").too_old)
