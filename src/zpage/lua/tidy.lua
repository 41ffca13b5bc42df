#!lua flags=allow-oom
-- One bounded step of housekeeping: the text backlog, then rows that are over. Harmless to repeat.
--
-- Keys and arguments: see index/partition.lua.
--   oldest        see index/lifetimes.lua
--   owed, spare   how many rows to reclaim (see index/reclaim.lua)
--   evicted       optional: the server's count of evictions when the sweep that just ended began
--
-- Result: {what is still owed, or false when a writer need not call again; the id keys of rows that need
-- mending before they can go}.

local changes = require("index.changes")
local partition = require("index.partition")
local reclaim = require("index.reclaim")

return partition.run(function(request)
  local had_backlog = partition.state.backlog
  partition.state.evicted = request.evicted or partition.state.evicted
  changes.flush(had_backlog or request.evicted)
  return { had_backlog and request.owed or reclaim.some(request.owed, request.spare), reclaim.drifted }
end)
