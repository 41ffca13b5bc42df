#!lua flags=allow-oom
-- One bounded step of cleaning up: the backlog of postings, then rows that are over. Harmless to repeat.
--
-- Keys and arguments: see rows/partition.lua.
--   owed, spare   how many rows to reclaim (see reclaim.lua)
--   evicted       optional: after a sweep for evicted records, the server's eviction mark from when it began
--   swept         optional: whether there has just been such a sweep
--
-- Result: {what is still owed, or false when a writer need not call again; the indexes that are due; the id keys
-- of rows that need repair before they can go}.
-- Failure: {"evicted", mark}, because evicted records must not count among those that are kept.

local changes = require("indexes.changes")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local reclaim = require("repair.reclaim")

return partition.run(function(request)
  if reclaim.surplus() > 0 then
    lifetimes.expect_no_evictions()
  end
  local had_backlog = partition.state.backlog
  partition.state.evicted = request.evicted or partition.state.evicted
  changes.flush(had_backlog or request.evicted)
  local owed = had_backlog and request.owed or reclaim.some(request.owed, request.spare)
  return { owed, changes.due(), reclaim.drifted }
end)
