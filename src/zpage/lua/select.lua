#!lua flags=allow-oom
-- Counts the rows that match a filter and takes a window of them in order, all at one instant.
--
-- Keys and arguments: see index/partition.lua.
--   filter      see index/filter.lua
--   sorts       a list of {position, descending} that ends with the id
--   anchor      optional: a key, or false, for each sort. The window is placed relative to it.
--   skip, size  the window: `size` rows, starting `skip` rows after the anchor (before it, if negative)
--   reading, snapshots   optional: see index/fetch.lua
--   spare_bytes optional: take the whole window with all its anchors, but only about this much of its records
--   oldest, swept   see index/lifetimes.lua
--   explain     optional: report the short cuts taken
--
-- Result: {total, rows up to the anchor, rows taken, whether tidy.lua has work, anchors, records, notes}.
-- `anchors` has the sort keys of every row taken or, with `reading`, of the last. Large records end a window early.
-- Failures: {"too_long"}, {"evicted", count}, and {"drifted", id...} when records differ from their entries.

local entries = require("index.entries")
local filter = require("index.filter")
local lifetimes = require("index.lifetimes")
local paging = require("index.paging")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local request = partition.request

local function anchor_of(slot)
  local entry, anchor = entries.get(slot), {}
  for level, sort in ipairs(request.sorts) do
    anchor[level] = entries.part(entry, slot, sort[1])
  end
  return anchor
end

return partition.read(function()
  script.notes = request.explain and {}
  local matches, is_untidy = lifetimes.living(filter.rows(request.filter))
  local total = rows.count(matches)
  local slots, before = paging.window(matches, request.sorts, request.anchor, request.skip, request.size)

  local anchors, records, taken = {}, false, #slots
  if request.reading and slots[1] then
    records, taken = require("index.fetch").records(slots, request.spare_bytes)
  end
  if records and not request.spare_bytes then
    anchors[1] = anchor_of(slots[taken])
  else
    taken = #slots
    entries.load(slots)
    for i, slot in ipairs(slots) do
      anchors[i] = anchor_of(slot)
    end
  end
  return { total, before, taken, is_untidy, anchors, records, script.notes or {} }
end)
