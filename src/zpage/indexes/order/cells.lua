-- An ordered index's cells (see rows/columns.lua). The layout names each column's form:
--
--   float, datetime, bool   the sort key as it is
--   date                    a zero, then the sort key
--   int, decimal            a signed 64-bit number, lowest byte first. That byte is 128 plus an exponent of ten, and
--                           the rest is a whole number of up to 15 digits, which Lua holds exactly.
--
-- Returns a function of a form, the rows' parts and how many there are. It returns their cells.

local byte, pack, rep, sub = string.byte, struct.pack, string.rep, string.sub

local MOST_DIGITS, UNFIT = 15, "\0\0\0\0\0\0\0\0"
local WIDTHS = { float = 8, datetime = 8, bool = 1, date = 4, int = 8, decimal = 8 }

local convert = {}

function convert.date(key)
  return "\0" .. key
end

function convert.int(key)
  if #key > MOST_DIGITS + 1 then
    return UNFIT
  end
  local digits = sub(key, 2) + 0
  return pack("<Bi7", 128, byte(key) > 128 and digits or digits + 1 - 10 ^ (#key - 1))
end

function convert.decimal(key)
  local sign, high, low = byte(key, 1, 3)
  if sign == 128 then
    return pack("<Bi7", 128, 0)
  elseif #key > MOST_DIGITS + 4 then
    return UNFIT
  end
  local exponent, whole = 256 * high + low, 0
  if sign > 128 then
    whole = sub(key, 4, -2) + 0
  else -- a negative number's bytes are inverted
    exponent = 65535 - exponent
    for at = 4, #key - 1 do
      whole = 10 * whole - (207 - byte(key, at))
    end
  end
  exponent = exponent - 32768 - (#key - 5)
  return math.abs(exponent) <= 100 and pack("<Bi7", 128 + exponent, whole) or UNFIT
end

return function(form, parts, count)
  local cells, to_cell = { false }, convert[form]
  for i = 1, count do
    local part = parts[i]
    cells[i] = part and (to_cell and to_cell(part) or part) or rep(part == false and "\255" or "\0", WIDTHS[form])
  end
  return cells
end
