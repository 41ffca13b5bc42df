-- Reads rows' texts for a client to invert.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local partition = require("rows.partition")

local texts = {}

local MOST_ROWS, MOST_BYTES = 1200, 400000

-- Returns {some rows of the bitmap from `start` on, their texts' sort keys end to end, where to go on or false}.
-- A row with no text is damage, unless the caller `skips_blanks`.
function texts.read(position, key, start, skips_blanks)
  local rows, following = bitmap.rows(key, start, MOST_ROWS)
  local source = partition.sources[position] or position
  local packed, taken, found, count, bytes = entries.packed(rows), {}, {}, 0, 0
  for i = 1, #rows do
    if bytes >= MOST_BYTES then
      following = rows[i]
      break
    end
    local text = entries.packed_part(packed[i], rows[i], source)
    partition.assert(text or skips_blanks, key)
    if text then
      count, bytes = count + 1, bytes + #text
      taken[count], found[count] = rows[i], text
    end
  end
  return { taken, table.concat(found), following or false }
end

return texts
