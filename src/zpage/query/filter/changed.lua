#!lua flags=no-writes
-- Reads a stretch of the log.
--
-- Keys and arguments: see rows/partition.lua.
--   since   a revision
--
-- Result: {the rows that were logged after it, packed; the revision that those lead to}.
-- If the log does not reach back to it, the rows are false and the revision is the partition's.

local log = require("rows.log")
local partition = require("rows.partition")

return partition.run(function(request)
  local rows, reached = log.since(request.since)
  return { rows or false, reached or partition.state.revision }
end)
