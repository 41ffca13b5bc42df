-- One step of reading some fields of all the matches.
--
-- Keys and arguments: see rows/partition.lua.
--   filter    see query/filter/find.lua
--   reads     see ways.lua, which has the result too
--   swept     see storage/lifetimes.lua
--
-- Failures: {"too_long"}, {"evicted", mark}.

local filter = require("query.filter.find")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")

return partition.read(function(request)
  return require("query.columns.ways")((lifetimes.living(filter.rows(request.filter))))
end)
