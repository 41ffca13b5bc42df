-- Lists of rows as strings, with 4 bytes for each.

local script = require("rows.script")

local packing = {}

local ROWS_AT_ONCE = 4000 -- a call takes and returns fewer than 8,000 values

function packing.pack(rows)
  local pieces = {}
  for first = 1, #rows, ROWS_AT_ONCE do
    local count = math.min(ROWS_AT_ONCE, #rows - first + 1)
    pieces[#pieces + 1] = struct.pack("<" .. string.rep("I", count), unpack(rows, first, first + count - 1))
  end
  return table.concat(pieces)
end

function packing.unpack(packed)
  local rows = {}
  for at = 1, #packed, 4 * ROWS_AT_ONCE do
    local some = { struct.unpack("<" .. string.rep("I", math.min(ROWS_AT_ONCE, (#packed - at + 1) / 4)), packed, at) }
    some[#some] = nil -- unpack adds the position where it stopped
    rows = at > 1 and script.extend(rows, some) or some
  end
  script.spend(0.1 * #rows)
  return rows
end

return packing
