-- Makes the result of select.lua and by_rank.lua from the rows of the window.

local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")

local request = partition.request

local function anchor_of(row, packed)
  local entry, anchor = { cmsgpack.unpack(packed) }, {}
  for level, sort in ipairs(request.sorts) do
    anchor[level] = entries.part(entry, row, sort[1])
  end
  return anchor
end

return function(rows, total, before, needs_cleanup)
  local stored, anchors, records, taken = entries.packed(rows), {}, false, #rows
  if request.projection and rows[1] then
    records, taken = require("query.paging.fetch")({ unpack(stored) }, request.spare_bytes)
  end
  if records and not request.spare_bytes then
    anchors[1] = anchor_of(rows[taken], stored[taken])
  else
    taken = #rows
    for i = 1, taken do
      anchors[i] = anchor_of(rows[i], stored[i])
    end
  end
  return { total, before, taken, needs_cleanup, anchors, records, script.notes or {} }
end
