-- Sorts a few rows by their entries. `sorts` is a list of {position, descending} that ends with the id.
--
-- It is a radix sort on the first five bytes that tell the keys apart. Each row becomes one number (those
-- bytes, then its place in the list), so table.sort needs no Lua comparison and does not depend on the locale. Only
-- ties that reach into the wanted window are looked at again.

local entries = require("rows.entries")
local keys = require("rows.keys")

local byte, sub = string.byte, string.sub

local sorting = {}

local PLACES = 4096 -- more than the rows in any list; 2^12 * 2^40 is still exact in a double
local NO_VALUE = 2 ^ 40

-- Each row's sort key or false, and how many leading bytes the keys share: nil if the rows are all alike.
local function read_keys(rows, packed, position)
  local parts, shared, length, are_alike = { unpack(rows) }, nil, 0, true
  local decode_first, select, find, place = cmsgpack.unpack_limit, select, string.find, position + 1
  for i = 1, #rows do
    local key = select(place, decode_first(packed[i], position))
    if key == true then -- stored separately
      key = entries.packed_part(packed[i], rows[i], position)
    end
    if key and (not shared or find(key, shared, 1, true) ~= 1) then
      length = shared and keys.shared_length(shared, key) or #key
      shared = sub(key, 1, length)
    end
    parts[i] = key
    are_alike = are_alike and key == parts[1]
  end
  return parts, not are_alike and length or nil
end

local function arrange(rows, packed, sorts, level, skip, wanted, found)
  local codes, shared = read_keys(rows, packed, sorts[level][1])
  if not shared then
    return arrange(rows, packed, sorts, level + 1, skip, wanted, found)
  end
  local count, descending = #rows, sorts[level][2]
  for i = 1, count do
    local key, code = codes[i], NO_VALUE
    if key then
      local a, b, c, d, e = byte(key, shared + 1, shared + 5)
      code = ((((a or 0) * 256 + (b or 0)) * 256 + (c or 0)) * 256 + (d or 0)) * 256 + (e or 0)
      code = descending and NO_VALUE - 1 - code or code
    end
    codes[i] = code * PLACES + i
  end
  table.sort(codes)

  local first, stop = skip + 1, math.min(skip + wanted, count)
  while first > 1 and codes[first - 1] > codes[skip + 1] - codes[skip + 1] % PLACES do
    first = first - 1
  end
  while first <= stop do
    local place, last = codes[first] % PLACES, first
    while last < count and codes[last + 1] < codes[first] - place + PLACES do
      last = last + 1
    end
    if last == first then
      found[#found + 1] = rows[place]
      entries.keep(rows[place], packed[place])
    else
      local tied, their_packed = {}, {}
      for i = first, last do
        tied[i - first + 1], their_packed[i - first + 1] = rows[codes[i] % PLACES], packed[codes[i] % PLACES]
      end
      local tied_skip = math.max(skip + 1 - first, 0)
      arrange(tied, their_packed, sorts, level, tied_skip, math.min(last, stop) - first + 1 - tied_skip, found)
    end
    first = last + 1
  end
end

-- Appends to `found` the `wanted` rows that follow the first `skip`, sorting from `sorts[level]` on.
function sorting.window(rows, sorts, level, skip, wanted, found)
  if #rows > math.max(skip, 1) then
    arrange(rows, entries.packed(rows), sorts, level, skip, wanted, found)
  elseif skip == 0 then
    found[#found + 1] = rows[1]
  end
end

return sorting
