#!lua flags=no-writes
-- Finds the records that reading the whole collection might not reach: those with no row, or whose row can expire.
--
-- Keys and arguments: see rows/partition.lua.
--   ids     the ends of the records' key names
--
-- Result: the places of such records in `ids`, from 0.

local entries = require("rows.entries")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")

return partition.run(function(request)
  local index, deadlines, found = order.open(entries.ID), order.open(entries.EXPIRY), {}
  for i, text in ipairs(request.ids) do
    -- A text that is not an id's, or that needs escapes, makes a key that no row has.
    local id = partition.whole_ids and keys.of_whole(string.sub(text, 1, 101)) or text .. "\0"
    local member = not partition.keep_age and keys.id_text(id) == text and order.find(index, id, "1")[1]
    if not member or (deadlines.count > 0 and entries.get(order.row_of(member) + 0)[entries.EXPIRY]) then
      found[#found + 1] = i - 1
    end
  end
  return found
end)
