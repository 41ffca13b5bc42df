-- An ordered index's cells (see rows/columns.lua). The layout names each column's form:
--
--   float, datetime, bool   the sort key as it is
--   date                    a zero, then the sort key
--   int, decimal            a signed 64-bit number, lowest byte first. That byte is 128 plus an exponent of ten, and
--                           the rest is a whole number of up to 15 digits, which Lua holds exactly.
--
-- Returns a function of a form and a row's part, which gives its cell.

local byte, pack, sub = string.byte, struct.pack, string.sub

local MOST_DIGITS, UNFIT = 15, "\0\0\0\0\0\0\0\0"

local function of_decimal(key)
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

return function(form, key)
  if not key then
    return string.rep(key == false and "\255" or "\0", form == "bool" and 1 or form == "date" and 4 or 8)
  elseif form == "int" and #key <= MOST_DIGITS + 1 then
    local digits = sub(key, 2) + 0
    return pack("<Bi7", 128, byte(key) > 128 and digits or digits + 1 - 10 ^ (#key - 1))
  end
  return form == "int" and UNFIT or form == "decimal" and of_decimal(key) or form == "date" and "\0" .. key or key
end
