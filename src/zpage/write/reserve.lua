#!lua flags=allow-oom
-- Hands out automatic ids for a collection of several partitions, whose first partition keeps the count.
-- Sent twice, it only leaves a gap.
--
-- Keys and arguments: see rows/partition.lua.
--   above   an id key that all later ids must be above, or false
--   count   how many ids to reserve
--
-- Result: the last id reserved, in decimal.

local ids = require("storage.ids")
local partition = require("rows.partition")

return partition.run(function(request)
  if request.above and ids.is_newest(request.above) then
    ids.record(request.above)
  end
  partition.state.last_id = ids.successor(partition.state.last_id, request.count)
  partition.save()
  return partition.state.last_id
end)
