-- Sorts a few rows by their entries. `sorts` is a list of {position, descending} that ends with the id.
--
-- It is a radix sort on five bytes at a time. Each row becomes one number (those bytes, then its place in
-- the list), so table.sort needs no Lua comparison and the locale has no say. Only ties that reach into
-- the wanted window are looked at again.

local entries = require("index.entries")
local keys = require("index.keys")

local byte, floor = string.byte, math.floor

local sorting = {}

local PLACES = 4096 -- more than the rows in any list; 2^12 * 2^40 is still exact in a double
local NO_VALUE = 2 ^ 40

local function arrange(slots, loaded, sorts, level, at, skip, wanted, found)
  local position, descending = sorts[level][1], sorts[level][2]
  local codes, parts = {}, {}
  for i = 1, #slots do
    local entry, code = loaded[slots[i]], NO_VALUE
    local key = entry[position]
    if key then
      key = key == true and entries.part(entry, slots[i], position) or key
      local a, b, c, d, e = byte(key, at, at + 4)
      code = (((a * 256 + (b or 0)) * 256 + (c or 0)) * 256 + (d or 0)) * 256 + (e or 0)
      code = descending and NO_VALUE - 1 - code or code
    end
    codes[i], parts[i] = code * PLACES + i, key
  end
  table.sort(codes)

  local first, stop = skip + 1, math.min(skip + wanted, #slots)
  while first > 1 and floor(codes[first - 1] / PLACES) == floor(codes[skip + 1] / PLACES) do
    first = first - 1
  end
  while first <= stop do
    local code, last = floor(codes[first] / PLACES), first
    while last < #slots and floor(codes[last + 1] / PLACES) == code do
      last = last + 1
    end
    if last == first then
      found[#found + 1] = slots[codes[first] % PLACES]
    else
      local key, tied, shared = parts[codes[first] % PLACES], {}, math.huge
      for i = first, last do
        local place = codes[i] % PLACES
        tied[#tied + 1] = slots[place]
        if parts[place] ~= key and shared > at + 4 then
          shared = math.min(shared, keys.shared_length(key, parts[place]))
        end
      end
      local tied_skip = math.max(skip + 1 - first, 0)
      local tied_wanted = math.min(last, stop) - first + 1 - tied_skip
      if shared < math.huge then
        arrange(tied, loaded, sorts, level, shared + 1, tied_skip, tied_wanted, found)
      else
        arrange(tied, loaded, sorts, level + 1, 1, tied_skip, tied_wanted, found)
      end
    end
    first = last + 1
  end
end

-- Appends to `found` the `wanted` slots that follow the first `skip`, sorting from `sorts[level]` on.
function sorting.window(slots, sorts, level, skip, wanted, found)
  if skip < #slots then
    arrange(slots, entries.load(slots), sorts, level, 1, skip, wanted, found)
  end
end

return sorting
