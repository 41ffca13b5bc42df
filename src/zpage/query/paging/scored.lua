-- Reads some of the rows that match a filter, in the order of their numbers, which the client knows scores by.
--
-- Keys and arguments: see rows/partition.lua.
--   filter   see query/filter/find.lua
--   from     the row to go on from
--   projection, snapshots   optional: see query/paging/fetch.lua
--   swept    see storage/lifetimes.lua
--
-- Result: {rows, their id keys, records or false, the next `from` or false, whether cleanup.lua has work}.
-- Failures: {"too_long"}, {"evicted", count}, {"drifted", id...}.

local entries = require("rows.entries")
local filter = require("query.filter.find")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local rowset = require("rows.rowset")

local MOST_ROWS = 300

return partition.read(function(request)
  local matches, needs_cleanup = lifetimes.living(filter.rows(request.filter))
  local rows, from, records
  if rowset.is_listed(matches) and request.from == 0 then
    rows = rowset.rows(matches)
    table.sort(rows)
  else
    rows, from = require("rows.bitmap").rows(rowset.key(matches), request.from, MOST_ROWS)
  end
  local taken = math.min(#rows, MOST_ROWS)
  local some = { unpack(rows, 1, taken) }
  local ids = entries.packed(some)
  for i = 1, taken do
    entries.keep(rows[i], ids[i])
    ids[i] = entries.packed_part(ids[i], rows[i], entries.ID)
  end
  if request.projection and rows[1] then
    records, taken = require("query.paging.fetch").records(some)
  end
  from = rows[taken + 1] or from or false
  return { { unpack(rows, 1, taken) }, { unpack(ids, 1, taken) }, records or false, from, needs_cleanup }
end)
