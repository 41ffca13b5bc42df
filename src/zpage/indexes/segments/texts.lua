-- Reads rows' texts for a client to invert.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local partition = require("rows.partition")

local texts = {}

local MOST_ROWS, MOST_BYTES = 1200, 400000
local AT_A_TIME = 100 -- entries, so that few are read for nothing when the texts are long

-- Returns {some rows of the bitmap from `start` on, their texts' sort keys, where to go on or false}.
-- A row with no text is damage, unless the caller `skips_blanks`.
function texts.read(position, key, start, skips_blanks)
  local rows, following = bitmap.rows(key, start, MOST_ROWS)
  local source = partition.sources[position] or position
  local taken, found, count, bytes, packed = {}, {}, 0, 0, nil
  for i = 1, #rows do
    if bytes >= MOST_BYTES then
      following = rows[i]
      break
    end
    local place = (i - 1) % AT_A_TIME + 1
    packed = place > 1 and packed or entries.packed({ unpack(rows, i, math.min(i + AT_A_TIME - 1, #rows)) })
    local text = entries.packed_part(packed[place], rows[i], source)
    partition.assert(text or skips_blanks, key)
    if text then
      count, bytes = count + 1, bytes + #text
      taken[count], found[count] = rows[i], text
    end
  end
  return { taken, found, following or false }
end

return texts
