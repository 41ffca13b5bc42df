-- The names and sizes that the readers and writers of an ordered index agree on (see members.lua and slices.lua).

local partition = require("rows.partition")

local shape = {
  LONG = 512,
  -- The slices' names. Leaves grow with the partition (see `capacity`), so there are never more slices than letters.
  LETTERS = { "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r", "s", "t", "u",
    "v", "w", "x", "y", "z" },
  -- By position, what members.lua has made of each index. A writer that does not keep one current removes it.
  opened = {},
}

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
