-- Reads a window of some rows that the client has put in order from the parts that it keeps (see kept.py).
--
-- Keys and arguments: see rows/partition.lua.
--   rows         packed, in order
--   filter       see query/filter/find.lua. The window is of those rows that match it.
--   skip, size   the window
--   projection, snapshots, at_once   see query/paging/fetch.lua
--   scan         see query/scan/answer.lua. The client uses the window only if no change has touched the order.
--   swept        see storage/lifetimes.lua
--
-- Result: {the scan's answer; the matches' places among `rows`, packed and from 0; the window's records, or false if
-- they were too large; whether cleanup.lua has work}.
-- Failures: those of the filter, {"evicted", mark}, {"drifted", id...}.

local packing = require("rows.packing")
local partition = require("rows.partition")

return partition.read(function(request)
  local matches, needs_cleanup = require("query.filter.find").rows(request.filter), false
  if require("rows.entries").can_end() then
    matches, needs_cleanup = require("storage.lifetimes").living(matches)
  end
  local rows = packing.unpack(request.rows)
  local places = { unpack(rows) } -- sized at once, not by doubling
  for i = 1, #rows do
    places[i] = i - 1
  end
  places = require("rows.algebra").pick(rows, matches, 1, places)
  local wanted = {}
  for i = request.skip + 1, math.min(request.skip + request.size, #places) do
    wanted[#wanted + 1] = rows[places[i] + 1]
  end
  local records, taken = require("query.paging.fetch").records(wanted)
  return { require("query.scan.answer")(), packing.pack(places), taken == #wanted and records, needs_cleanup }
end)
