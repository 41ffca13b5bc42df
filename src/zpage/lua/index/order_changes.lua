-- Writing an ordered index (see order.lua and slices.lua).

local bitmap = require("index.bitmap")
local order = require("index.order")
local partition = require("index.partition")
local script = require("index.script")
local slices = require("index.slices")

local weight = slices.weight

local order_changes = {}

-- By position: the members that come and go, what that adds to each leaf's size, and, for each word of the
-- bitmaps, what it adds to that word of each slice and then of `present`.
local staged = {}

local ZEROS = { string.byte(string.rep("\0", 32), 1, 32) }

-- The leaf for a member that goes on the very end. A full one is followed by a new one, with nothing to move,
-- as long as the slices that exist can number it. Only a batch does so: it has checked every index already.
local function last_leaf(changes, member)
  local index = changes.index
  if changes.added[1] and index.leaves < 2 ^ changes.depth then
    changes.room = changes.room or 0.75 * slices.capacity() - slices.size(index, index.leaves - 1)
    if (changes.sizes[index.leaves - 1] or 0) >= changes.room then
      redis.call("ZADD", index.fences, "0", member)
      changes.room, index.leaves = 0.75 * slices.capacity(), index.leaves + 1
    end
  end
  return index.leaves - 1
end

local function stage(position, member, slot, sign, is_last)
  local changes = staged[position]
  if not changes then
    local index = order.open(position)
    changes = { index = index, depth = #slices.keys(index), added = {}, removed = {}, sizes = {}, words = {} }
    staged[position] = changes
  end
  local leaf = is_last and last_leaf(changes, member) or slices.leaf(changes.index, member)
  local sizes, depth = changes.sizes, changes.depth
  sizes[leaf] = (sizes[leaf] or 0) + sign * weight(member)

  local word, amount = bitmap.locate(slot)
  local amounts = changes.words[word]
  if not amounts then
    amounts = { unpack(ZEROS, 1, depth + 1) }
    changes.words[word] = amounts
  end
  amount = amount * sign
  amounts[depth + 1] = amounts[depth + 1] + amount
  local power = 2 ^ depth
  for bit = depth, 1, -1 do
    power = power * 0.5
    if leaf >= power then
      amounts[bit], leaf = amounts[bit] + amount, leaf - power
    end
  end
  return changes
end

-- `is_last` promises that the member sorts after every other that has ever been stored.
function order_changes.add(position, member, slot, is_last)
  local added = stage(position, member, slot, 1, is_last).added
  local size = #added
  added[size + 1], added[size + 2] = "0", member
end

function order_changes.remove(position, member, slot)
  local removed = stage(position, member, slot, -1).removed
  removed[#removed + 1] = member
end

-- Records the leaves' new sizes, and returns those that are too full or have run low.
local function resize(index, size_changes)
  local sizes, at = bitmap.add_to_words(index.base .. "sizes", size_changes), 0
  local uneven, full = {}, slices.capacity()
  for leaf, change in pairs(size_changes) do
    if change ~= 0 then
      at = at + 1
      if sizes[at] > full or (sizes[at] <= full / 4 and change < 0) then
        uneven[#uneven + 1] = leaf
      end
    end
  end
  return uneven
end

local function apply(changes)
  local index = changes.index
  if index.count == 0 then
    bitmap.widen(index.present)
  end
  script.call("ZREM", index.members, changes.removed)
  script.call("ZADD", index.members, changes.added)
  index.count = index.count + #changes.added / 2 - #changes.removed
  if index.count == 0 then
    redis.call("DEL", index.present, index.fences, index.base .. "sizes", unpack(index.slices))
    index.leaves, index.slices = 1, {}
  else
    for column = 1, changes.depth + 1 do
      bitmap.add_to_words(index.slices[column] or index.present, changes.words, column)
    end
    local uneven = resize(index, changes.sizes)
    if uneven[1] then
      require("index.leaf_changes").even_out(index, uneven, #changes.removed)
    end
  end
  partition.state.sizes[index.position], partition.state.leaves[index.position] = index.count, index.leaves
end

function order_changes.flush()
  for _, changes in pairs(staged) do
    apply(changes)
  end
  staged = {}
end

-- Pads an index's bitmaps to the partition's width.
function order_changes.widen(position)
  local index = order.open(position)
  if index.count > 0 then
    for _, slice in ipairs(slices.keys(index)) do
      bitmap.widen(slice)
    end
    bitmap.widen(index.present)
  end
end

return order_changes
