-- Gives the rows that match a filter, and what a client needs to have their values as of the same instant.
--
-- Keys and arguments: see rows/partition.lua.
--   filter   optional: see query/filter/find.lua
--   scan     see answer.lua, which has the result too
--   swept    see storage/lifetimes.lua
--
-- Failures: those of the filter, and {"evicted", mark}.

local partition = require("rows.partition")

return partition.read(function(request)
  local matches = request.filter and require("query.filter.find").rows(request.filter)
  if matches and partition.can_end() then
    matches = require("storage.lifetimes").living(matches)
  end
  return require("query.scan.answer")(matches)
end)
