-- Writing an ordered index (see members.lua, slices.lua and cells.lua).

local partition = require("rows.partition")
local shape = require("indexes.order.index")

local call, format, weight = redis.call, string.format, shape.weight

local ID = 2 -- as in rows/entries.lua

local write = {}

function write.expect(position)
  shape.slices(shape.open(position))
end

-- Adds a member (`sign` is 1) or removes one (-1). Returns its leaf, and whether that is now uneven.
local function change_member(index, member, sign)
  local leaf = index.leaves > 1 and call("ZLEXCOUNT", index.fences, "-", "[" .. member) or 0
  if sign == 1 then
    call("ZADD", index.members, "0", member)
  else
    call("ZREM", index.members, member)
  end
  local change = sign * weight(member)
  local amount = change == 1 and "1" or format("%d", change)
  local size = call("BITFIELD", index.base .. "sizes", "INCRBY", "u32", format("#%d", leaf), amount)[1]
  index.count = index.count + sign
  return leaf, shape.is_uneven(size, change)
end

local last_row, last_id, ending, digits

function write.row(position, row, id, before, after)
  if before or after then
    if row ~= last_row or id ~= last_id then
      last_row, last_id, ending, digits = row, id, shape.ending(id, row)
    end
    local index, from, to, is_thin, is_full = shape.open(position), 0, 0, false, false
    local slices, was_empty = shape.slices(index), index.count == 0
    if before then
      from, is_thin = change_member(index, position == ID and ending or before .. ending, -1)
    end
    if after then
      to, is_full = change_member(index, position == ID and ending or after .. ending, 1)
    end
    local uneven = (is_thin or is_full) and { is_thin and from or to, is_thin and is_full and from ~= to and to or nil }
    if not (before and after) then
      call("SETBIT", index.present, digits, after and "1" or "0")
    end
    local bit = 1
    while from ~= to do
      local was, now = from % 2, to % 2
      if was ~= now then
        call("SETBIT", slices[bit], digits, now == 1 and "1" or "0")
      end
      from, to, bit = (from - was) / 2, (to - now) / 2, bit + 1
    end
    if uneven or was_empty or index.count == 0 then
      require("indexes.order.leaves")(index, was_empty, uneven or {}, before and 1 or 0)
    end
    partition.state.sizes[position] = index.count
  end
  local form = partition.columns[position]
  if form then
    require("rows.columns").write(shape.open(position).base, row, require("indexes.order.cells")(form, after))
  end
  return true
end

function write.write(position, changed)
  require("indexes.order.batch")(shape.open(position), changed)
end

-- Pads an index's bitmaps to the partition's width.
function write.widen(position)
  local index, widen = shape.open(position), require("rows.bitmap").widen
  if index.count > 0 then
    for _, slice in ipairs(shape.slices(index)) do
      widen(slice)
    end
    widen(index.present)
  end
end

return write
