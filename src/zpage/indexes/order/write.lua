-- Writing an ordered index (see members.lua and slices.lua).

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")
local slices = require("indexes.order.slices")

local weight = slices.weight

local write = {}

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

local function stage(changes, member, row, sign, is_last)
  local leaf = is_last and last_leaf(changes, member) or slices.leaf(changes.index, member)
  local sizes, depth = changes.sizes, changes.depth
  sizes[leaf] = (sizes[leaf] or 0) + sign * weight(member)

  local word, amount = bitmap.locate(row)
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
      require("indexes.order.leaves").even_out(index, uneven, #changes.removed)
    end
  end
  partition.state.sizes[index.position], partition.state.leaves[index.position] = index.count, index.leaves
end

function write.expect(position)
  slices.keys(order.open(position))
end

function write.write(position, changed)
  local index, added, removed, is_id = order.open(position), {}, {}, position == entries.ID
  -- The members that come and go, what that adds to each leaf's size, and, for each word of the bitmaps, what it
  -- adds to that word of each slice and then of `present`.
  local depth = #slices.keys(index)
  local changes = { index = index, depth = depth, added = added, removed = removed, sizes = {}, words = {} }
  for i, row in ipairs(changed.rows) do
    local before, after = changed.before[i], changed.after[i]
    local ending = (before or after) and order.ending(changed.ids[i], row)
    if before then
      removed[#removed + 1] = is_id and ending or before .. ending
      stage(changes, removed[#removed], row, -1)
    end
    if after then
      local member = is_id and ending or after .. ending
      stage(changes, member, row, 1, is_id and changed.newest[i])
      added[#added + 1], added[#added + 2] = "0", member
    end
  end
  if added[1] or removed[1] then
    apply(changes)
  end
end

-- Pads an index's bitmaps to the partition's width.
function write.widen(position)
  local index = order.open(position)
  if index.count > 0 then
    for _, slice in ipairs(slices.keys(index)) do
      bitmap.widen(slice)
    end
    bitmap.widen(index.present)
  end
end

return write
