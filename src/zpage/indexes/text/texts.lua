-- Reads rows' folded texts for a client to invert.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local partition = require("rows.partition")

local texts = {}

local MOST_ROWS, MOST_BYTES = 1200, 400000

-- Returns {some rows of the bitmap from `start` on, their texts' sort keys end to end, where to go on or false}.
function texts.read(position, key, start)
  local rows, following = bitmap.rows(key, start, MOST_ROWS)
  local source = partition.sources[position]
  local packed, taken, found, bytes = entries.packed(rows), {}, {}, 0
  for i = 1, #rows do
    if bytes >= MOST_BYTES then
      following = rows[i]
      break
    end
    taken[i], found[i] = rows[i], entries.packed_part(packed[i], rows[i], source) or partition.damaged(key)
    bytes = bytes + #found[i]
  end
  return { taken, table.concat(found), following or false }
end

return texts
