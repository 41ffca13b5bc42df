-- The keys of an ordered index, and the sizes that it is cut by. members.lua and slices.lua say what the keys hold.

local partition = require("rows.partition")

local shape = { LONG = 512 }

-- Leaves grow with the partition (see `capacity`), so there are never more slices than letters.
local LETTERS = { "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r", "s", "t",
  "u", "v", "w", "x", "y", "z" }

shape.LETTERS = LETTERS

local opened = {}

function shape.open(position)
  local index = opened[position]
  if not index then
    local base, state = partition.index_base(position), partition.state
    index = {
      position = position,
      base = base,
      members = base .. "members",
      fences = base .. "fences",
      present = base .. "present",
      count = state.sizes[position],
      leaves = state.leaves[position],
      slices = false,
    }
    if redis.call("ZCARD", index.members) ~= index.count then
      partition.damaged(index.members)
    end
    opened[position] = index
  end
  return index
end

-- The slices' keys, lowest bit first. Call it before relying on any key but `members`.
function shape.slices(index)
  if not index.slices then
    local _, depth = math.frexp(index.leaves - 1)
    local base, keys = index.base, { unpack(LETTERS, 1, depth) }
    for bit = 1, depth do
      keys[bit] = base .. keys[bit]
    end
    if index.count > 0 then
      partition.expect(index.present, base .. "sizes", keys[1] and index.fences or index.present, unpack(keys))
    end
    index.slices = keys
  end
  return index.slices
end

-- A split costs more as the bitmaps grow, so leaves grow with them and the cost per insert stays level.
function shape.capacity()
  return math.max(partition.leaf_size, partition.state.extent / 2500)
end

-- What a member adds to its leaf's size. Long ones count for more, which keeps the bytes in a leaf bounded too.
function shape.weight(member)
  return #member < shape.LONG and 1 or 1 + math.floor(#member / shape.LONG)
end

-- Whether a leaf of this size is too full, or nearly empty after it has lost members.
function shape.is_uneven(size, change)
  return size > partition.leaf_size and size > shape.capacity() or change < 0 and size <= shape.capacity() / 4
end

-- Returns what follows the sort key in a row's members. In the id's index, that is the whole member.
function shape.ending(id, row)
  local digits = string.format("%d", row)
  return id .. digits .. string.char(#digits), digits
end

return shape
