-- Makes the result of select.lua and by_rank.lua from the rows of the window.

local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")

local request = partition.request

local function anchor_of(row)
  local entry, anchor = entries.get(row), {}
  for level, sort in ipairs(request.sorts) do
    anchor[level] = entries.part(entry, row, sort[1])
  end
  return anchor
end

return function(rows, total, before, needs_cleanup)
  local anchors, records, taken = {}, false, #rows
  if request.projection and rows[1] then
    records, taken = require("query.paging.fetch").records(rows, request.spare_bytes)
  end
  if records and not request.spare_bytes then
    anchors[1] = anchor_of(rows[taken])
  else
    taken = #rows
    entries.load(rows)
    for i, row in ipairs(rows) do
      anchors[i] = anchor_of(row)
    end
  end
  return { total, before, taken, needs_cleanup, anchors, records, script.notes or {} }
end
