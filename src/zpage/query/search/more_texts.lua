-- Reads the texts of more rows that were pending in a snapshot. They may have been flushed or changed since.
--
-- Keys and arguments: see rows/partition.lua.
--   position   the index
--   rows       a bitmap of the rows
--   start      the row to go on from
--
-- Result: see indexes/segments/texts.lua.

local filter = require("query.filter.find")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local texts = require("indexes.segments.texts")

return partition.read(function(request)
  local key = rowset.key(filter.rows({ op = "known", matches = request.rows }))
  return texts.read(request.position, key, request.start, "skips blanks")
end)
