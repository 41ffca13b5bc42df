-- Writing an ordered index (see members.lua, slices.lua and cells.lua).

local add_to_words = require("rows.add_to_words")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local slices = require("indexes.order.slices")

local call = redis.call

local write = {}

local FEW_ROWS = 4 -- more rows than this are quicker to write with batch.lua

-- Moves a row's bits from one leaf's number to another's. False is for a row that has no value.
local function move_bits(index, row, from, to)
  if not (from and to) then
    call("SETBIT", index.present, row, to and "1" or "0")
  end
  local keys, bit = index.slices, 1
  from, to = from or 0, to or 0
  while from ~= to do
    local was, now = from % 2, to % 2
    if was ~= now then
      call("SETBIT", keys[bit], row, now == 1 and "1" or "0")
    end
    from, to, bit = (from - was) / 2, (to - now) / 2, bit + 1
  end
end

-- Does what batch.lua does, a row at a time.
local function change_each(index, changed, sizes)
  local is_id, added, removed = index.position == entries.ID, 0, 0
  for i = 1, #changed.rows do
    local before, after, from, to = changed.before[i], changed.after[i], false, false
    local ending = (before or after) and order.endings(changed)[i]
    if before then
      local member = is_id and ending or before .. ending
      from, removed = slices.leaf(index, member), removed + 1
      sizes[from] = (sizes[from] or 0) - slices.weight(member)
      call("ZREM", index.members, member)
    end
    if after then
      local member = is_id and ending or after .. ending
      to, added = slices.leaf(index, member), added + 1
      sizes[to] = (sizes[to] or 0) + slices.weight(member)
      call("ZADD", index.members, "0", member)
    end
    if from ~= to then
      move_bits(index, order.row_of(ending), from, to)
    end
  end
  return added, removed
end

-- Records the leaves' new sizes, and splits or merges those that are too full or nearly empty.
local function resize(index, size_changes, removed)
  local sizes, at, uneven = add_to_words(index.base .. "sizes", size_changes), 0, nil
  local full = sizes and slices.capacity()
  for leaf, change in next, size_changes do
    if change ~= 0 then
      at = at + 1
      if sizes[at] > full or (sizes[at] <= full / 4 and change < 0) then
        uneven = uneven or {}
        uneven[#uneven + 1] = leaf
      end
    end
  end
  if uneven then
    require("indexes.order.leaves").even_out(index, uneven, removed)
  end
end

local function recount(index, sizes, added, removed)
  if index.count == 0 then
    require("rows.bitmap").widen(index.present)
  end
  index.count = index.count + added - removed
  if index.count == 0 then
    call("DEL", index.present, index.fences, index.base .. "sizes", unpack(index.slices))
    index.leaves, index.slices = 1, {}
  else
    resize(index, sizes, removed)
  end
  partition.state.sizes[index.position], partition.state.leaves[index.position] = index.count, index.leaves
end

function write.expect(position)
  slices.keys(order.open(position))
end

function write.write(position, changed)
  local index, rows, sizes = order.open(position), changed.rows, {}
  slices.keys(index)
  local added, removed = (#rows > FEW_ROWS and require("indexes.order.batch") or change_each)(index, changed, sizes)
  if added + removed > 0 then
    recount(index, sizes, added, removed)
  end
  local form = partition.columns[position]
  if form then
    require("rows.columns").write(index.base, rows, require("indexes.order.cells")(form, changed.after, #rows))
  end
end

-- Pads an index's bitmaps to the partition's width.
function write.widen(position)
  local index, widen = order.open(position), require("rows.bitmap").widen
  if index.count > 0 then
    for _, slice in ipairs(slices.keys(index)) do
      widen(slice)
    end
    widen(index.present)
  end
end

return write
