#!lua flags=allow-oom
-- Writes a share of the postings that wait in the backlog. Harmless to repeat.
--
-- Keys and arguments: see rows/partition.lua.
--
-- Result: how many jobs are still waiting, or false.

local partition = require("rows.partition")

return partition.run(function()
  require("indexes.tag.write").finish()
  partition.save()
  return partition.state.backlog or false
end)
