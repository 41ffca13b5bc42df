-- Counts the rows that match a filter and takes a window of them in order, all at one instant.
--
-- Keys and arguments: see rows/partition.lua.
--   filter      see query/filter/find.lua
--   sorts       a list of {position, descending} that ends with the id
--   anchor      optional: a key, or false, for each sort. The window is placed relative to it.
--   skip, size  the window: `size` rows, starting `skip` rows after the anchor (before it, if negative)
--   projection, snapshots   optional: see query/paging/fetch.lua
--   spare_bytes optional: take the whole window with all its anchors, but only about this much of its records
--   swept       see storage/lifetimes.lua
--   scan        optional: see query/scan/answer.lua, whose result is added to this one's
--   explain     optional: report the short cuts taken
--
-- Result: {total, rows up to the anchor, rows taken, whether repair/cleanup.lua has work, anchors, records, notes}.
-- `anchors` has the sort keys of every row taken. With `projection` and no `spare_bytes` it has only the last row's,
-- and large records end the window early.
-- Failures: {"too_long"}, {"evicted", mark}, and {"drifted", id...} when records differ from their entries.

local filter = require("query.filter.find")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local function without_scratch(set, spans)
  return require("query.paging.skipping").living(set, spans, partition.request.filter)
end

return partition.read(function(request)
  script.notes = request.explain and {}
  local matches, needs_cleanup = filter.rows(request.filter), false
  if partition.can_end() then
    matches, needs_cleanup = require("storage.lifetimes").living(matches, not request.scan and without_scratch)
  end
  local total = rowset.count(matches)
  local result
  if request.size == 0 and not request.anchor then
    result = { total, 0, 0, needs_cleanup, {}, false, script.notes or {} }
  elseif not (request.anchor or matches.index) and request.skip >= 0 and rowset.is_sortable(matches, request.size) then
    local rows = {} -- window.lua would do the same, and loading it takes a tenth of such a page's time
    if request.skip < total then
      script.note("sorted a short list")
      require("query.paging.sorting").window(rowset.rows(matches), request.sorts, 1, request.skip, request.size, rows)
    end
    result = require("query.paging.answer")(rows, total, 0, needs_cleanup)
  else
    local window = (matches.over and require("query.paging.skipping") or require("query.paging.window")).window
    local rows, before = window(matches, request.sorts, request.anchor, request.skip, request.size)
    result = require("query.paging.answer")(rows, total, before, needs_cleanup)
  end
  if request.scan then -- the piece is named in the request, so that it is sent only with the scripts that need it
    result[#result + 1] = require(request.scan.piece)(matches)
  end
  return result
end)
