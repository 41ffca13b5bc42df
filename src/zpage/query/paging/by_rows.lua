-- Reads the records of rows that the client has chosen, as far as they still match.
--
-- Keys and arguments: see rows/partition.lua.
--   filter   see query/filter/find.lua
--   from     the row to go on from, in the order of their numbers. Without it the filter has to give a list, as a
--            "known" node does for a list, and they are read in that list's order.
--   projection, snapshots   optional: see query/paging/fetch.lua
--   swept    see storage/lifetimes.lua
--
-- Result: {records or false, the first row that it did not get to or false, whether cleanup.lua has work}. With `from`,
-- the rows and their id keys follow.
-- Failures: those of the filter, {"evicted", mark}, {"drifted", id...}.

local entries = require("rows.entries")
local filter = require("query.filter.find")
local partition = require("rows.partition")
local rowset = require("rows.rowset")

local MOST_ROWS = 300

local function read(rows, projection)
  if projection and rows[1] then
    return require("query.paging.fetch")(entries.packed(rows))
  end
  return false, #rows
end

return partition.read(function(request)
  local matches, needs_cleanup = filter.rows(request.filter), false
  if partition.can_end() then
    matches, needs_cleanup = require("storage.lifetimes").living(matches)
  end
  local rows, from
  if not request.from then
    local records, taken = read(rowset.rows(matches), request.projection)
    return { records, matches.rows[taken + 1] or false, needs_cleanup }
  elseif rowset.is_listed(matches) and request.from == 0 then
    rows = rowset.rows(matches)
    table.sort(rows)
  else
    rows, from = require("rows.bitmap").rows(rowset.key(matches), request.from, MOST_ROWS)
  end
  local some = { unpack(rows, 1, math.min(#rows, MOST_ROWS)) }
  local ids = entries.packed(some)
  for i = 1, #some do
    entries.keep(rows[i], ids[i])
    ids[i] = entries.packed_part(ids[i], rows[i], entries.ID)
  end
  local records, taken = read(some, request.projection)
  from = rows[taken + 1] or from or false
  return { records, from, needs_cleanup, { unpack(rows, 1, taken) }, { unpack(ids, 1, taken) } }
end)
