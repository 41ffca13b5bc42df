#!lua flags=allow-oom
-- One bounded step of housekeeping: the text backlog, then rows that are over. Harmless to repeat.
--
-- Keys and arguments: see index/partition.lua.
--   oldest    see index/lifetimes.lua
--   evicted   optional: the server's count of evictions when the sweep that just ended began
--
-- Result: {whether a writer must call again, the id keys of rows that need mending before they can go}.

local changes = require("index.changes")
local partition = require("index.partition")
local reclaim = require("index.reclaim")

local RECLAIMS = 100

return partition.run(function(request)
  partition.state.evicted = request.evicted or partition.state.evicted
  changes.flush(partition.state.backlog or request.evicted)
  return { reclaim.some(RECLAIMS), reclaim.drifted }
end)
