-- The keys of an index of places.
--
-- A place's code has the bits of its longitude and latitude in turn, so the codes of any square cell are one range.
-- Rows are ordered by code and then by number, and cut into leaves of about a hundred, however dense they are.
--
--   fences   a sorted set, all scores 0, of where each leaf starts: the code and the row in hexadecimal
--   at:FENCE a leaf, with a record for each of its rows in no order: the row, then its part, which is two doubles
--   present  a bitmap of the rows that have a place

local keys = require("rows.keys")
local partition = require("rows.partition")
local script = require("rows.script")

local call, floor, min = redis.call, math.floor, math.min

local leaves = { RECORD = "<I4dd", BYTES = 20, CAPACITY = partition.leaf_size / 2 }

local SIDE = 2 ^ 24 -- as in __init__.py
local SPREAD = { [0] = 0, 1, 4, 5, 16, 17, 20, 21, 64, 65, 68, 69, 80, 81, 84, 85 }

-- Fails if a key is lost. A lost leaf shows only when it is read.
function leaves.open(position)
  local base = partition.index_base(position)
  local index = { fences = base .. "fences", present = base .. "present", at = base .. "at:" }
  partition.assert(call("ZCARD", index.fences) == partition.state.leaves[position] - 1, index.fences)
  if partition.state.sizes[position] > 0 then
    partition.expect(index.present)
  end
  return index
end

function leaves.code(lat, lon)
  local x, y = min(floor((lon + 180) / 360 * SIDE), SIDE - 1), min(floor((lat + 90) / 180 * SIDE), SIDE - 1)
  local code, unit = 0, 1
  for _ = 1, 6 do
    local low_x, low_y = x % 16, y % 16
    code, unit = code + (2 * SPREAD[low_x] + SPREAD[low_y]) * unit, unit * 256
    x, y = (x - low_x) / 16, (y - low_y) / 16
  end
  return code
end

-- Returns a record's sort key, which has the same form as a fence.
function leaves.place(record)
  local row, lat, lon = struct.unpack(leaves.RECORD, record)
  return string.format("%012x%08x", leaves.code(lat, lon), row)
end

-- Returns the last fence within an upper bound, which is in ZRANGE's syntax, or nil.
function leaves.fence(index, bound)
  return call("ZRANGE", index.fences, bound, "-", "BYLEX", "REV", "LIMIT", "0", "1")[1]
end

function leaves.read(index, fence)
  local leaf = call("GET", index.at .. fence)
  partition.assert(leaf and #leaf % leaves.BYTES == 0, index.at .. fence)
  return leaf
end

-- The fences of the leaves that may hold some ranges of codes, starting at the place `from`. If there are more than
-- `most`, it also returns the next `from`.
function leaves.covering(index, ranges, from, most)
  local fences = {}
  for _, range in ipairs(ranges) do
    local start, stop = range[1], range[2]
    if not from or keys.less(from, stop) then
      start = from and keys.less(start, from) and from or start
      local first = leaves.fence(index, "[" .. start)
      fences[#fences + 1] = first ~= fences[#fences] and first or nil
      local room = string.format("%d", most + 1 - #fences)
      script.extend(fences, call("ZRANGE", index.fences, "(" .. start, "(" .. stop, "BYLEX", "LIMIT", "0", room))
      script.spend(4)
      if #fences > most then
        return fences, table.remove(fences)
      end
    end
  end
  return fences
end

return leaves
