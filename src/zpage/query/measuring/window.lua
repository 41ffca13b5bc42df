-- Reads a window of some rows that the client has put in order from the parts that it keeps (see kept.py).
--
-- Keys and arguments: see rows/partition.lua.
--   rows         packed, in order. Those that have changed since the client's revision are passed over.
--   filter       see query/filter/find.lua. The window is of the rows that match it.
--   boxes        where a changed row's part has to be for the client to need its record (see indexes/measure.py)
--   skip, size   the window. It begins earlier by as many rows as may be put before it.
--   projection, snapshots, at_once   see query/paging/fetch.lua
--   scan         see query/scan/answer.lua
--   swept        see storage/lifetimes.lua
--
-- Result: {the scan's answer; the matches' places among `rows`, packed and from 0; the parts of the changed matches
-- that are in the boxes; their records and then the window's, or false if those were too many or too large; whether
-- cleanup.lua has work}.
-- Failures: those of the filter, {"evicted", mark}, {"drifted", id...}.

local algebra = require("rows.algebra")
local entries = require("rows.entries")
local packing = require("rows.packing")
local partition = require("rows.partition")

local request = partition.request

local MOST_MOVED = 100

local function is_in_boxes(part)
  local first, second = struct.unpack("<dd", part)
  for _, box in ipairs(request.boxes) do
    if first >= box[1] and first <= box[2] and second >= box[3] and second <= box[4] then
      return true
    end
  end
end

-- The changed rows that are in the boxes, and by row the part of each changed row, or false if it is in no box.
local function read_changes(packed, stored)
  local rows, inside, parts = packing.unpack(packed), {}, {}
  for i, entry in ipairs(stored) do
    local row = rows[i]
    if parts[row] == nil then
      local part = entry ~= "" and entries.packed_part(entry, row, request.scan.positions[1])
      parts[row] = part and is_in_boxes(part) and part or false
      inside[#inside + 1] = parts[row] and row or nil
    end
  end
  return inside, parts
end

return partition.read(function()
  local matches, needs_cleanup = require("query.filter.find").rows(request.filter), false
  if partition.can_end() then
    matches, needs_cleanup = require("storage.lifetimes").living(matches)
  end
  local answer = require("query.scan.answer")()
  local inside, changed = read_changes(unpack(answer, 9, 10))
  local wanted, parts = algebra.pick(inside, matches, 1), {}
  for i, row in ipairs(wanted) do
    parts[i] = changed[row]
  end

  local rows, places = packing.unpack(request.rows), {}
  local all = { unpack(rows) } -- sized at once, not by doubling
  for i = 1, #rows do
    all[i] = i
  end
  for _, i in ipairs(algebra.pick(rows, matches, 1, all)) do
    places[#places + 1] = changed[rows[i]] == nil and i - 1 or nil
  end
  for i = math.max(request.skip - #parts, 0) + 1, math.min(request.skip + request.size, #places) do
    wanted[#wanted + 1] = rows[places[i] + 1]
  end
  local records, taken
  if #parts <= MOST_MOVED then
    records, taken = require("query.paging.fetch")(entries.packed(wanted))
  end
  return { answer, packing.pack(places), table.concat(parts), taken == #wanted and records, needs_cleanup }
end)
