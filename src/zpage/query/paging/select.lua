#!lua flags=allow-oom
-- Counts the rows that match a filter and takes a window of them in order, all at one instant.
--
-- Keys and arguments: see rows/partition.lua.
--   filter      see query/filter/find.lua
--   sorts       a list of {position, descending} that ends with the id
--   anchor      optional: a key, or false, for each sort. The window is placed relative to it.
--   skip, size  the window: `size` rows, starting `skip` rows after the anchor (before it, if negative)
--   projection, snapshots   optional: see query/paging/fetch.lua
--   spare_bytes optional: take the whole window with all its anchors, but only about this much of its records
--   bulk        optional: see query/paging/bulk.lua, which gives a result of its own
--   swept       see storage/lifetimes.lua
--   explain     optional: report the short cuts taken
--
-- Result: {total, rows up to the anchor, rows taken, whether repair/cleanup.lua has work, anchors, records, notes}.
-- `anchors` has the sort keys of every row taken. With `projection` and no `spare_bytes` it has only the last row's,
-- and large records end the window early.
-- Failures: {"too_long"}, {"evicted", mark}, and {"drifted", id...} when records differ from their entries.

local entries = require("rows.entries")
local filter = require("query.filter.find")
local lifetimes = require("storage.lifetimes")
local paging = require("query.paging.window")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local request = partition.request

local function anchor_of(row)
  local entry, anchor = entries.get(row), {}
  for level, sort in ipairs(request.sorts) do
    anchor[level] = entries.part(entry, row, sort[1])
  end
  return anchor
end

return partition.read(function()
  script.notes = request.explain and {}
  local matches, needs_cleanup = lifetimes.living(filter.rows(request.filter))
  local total = rowset.count(matches)
  local rows, before = paging.window(matches, request.sorts, request.anchor, request.skip, request.size)
  if request.bulk then
    return require("query.paging.bulk")(rows, total - before, anchor_of)
  end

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
end)
