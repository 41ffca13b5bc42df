-- Changes many rows of an ordered index, with one command for each of its keys. indexes/row.lua changes one.

local add_to_words = require("rows.add_to_words")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")
local shape = require("indexes.order.shape")
local slices = require("indexes.order.slices")

local call = redis.call

local write = {}

local ZEROS = { string.byte(string.rep("\0", 32), 1, 32) }

-- Returns the leaf for a member that sorts after all others. When the last leaf is full, it starts a new one, which
-- saves a split, as long as that needs no new slice.
local function last_leaf(changes, member)
  local index = changes.index
  changes.room = (changes.room or 0.75 * shape.capacity() - slices.size(index, index.leaves - 1)) - 1
  if changes.room < 0 and index.leaves < 2 ^ changes.depth then
    call("ZADD", index.fences, "0", member)
    changes.room, index.leaves = 0.75 * shape.capacity() - 1, index.leaves + 1
  end
  return index.leaves - 1
end

-- Adds `amount`, which is some rows' bits, to one word of `present` and of each slice that the leaf's number sets.
local function add_bits(changes, word, leaf, amount)
  local depth, amounts = changes.depth, changes.words[word]
  if not amounts then
    amounts = { unpack(ZEROS, 1, depth + 1) }
    changes.words[word] = amounts
  end
  amounts[depth + 1] = amounts[depth + 1] + amount
  local power = changes.highest_power
  for bit = depth, 1, -1 do
    if leaf >= power then
      amounts[bit], leaf = amounts[bit] + amount, leaf - power
    end
    power = power * 0.5
  end
end

-- Makes the members for these keys, and notes what they add to (`sign` is 1) or take from (-1) the leaves.
-- Returns them as the arguments of ZADD, or of ZREM.
local function stage(changes, changed, keys, sign)
  local index, sizes, rows, arguments, size = changes.index, changes.sizes, changed.rows, {}, 0
  local is_id, endings, fences, long = index.position == entries.ID, order.endings(changed), index.fences, shape.LONG
  local newest = is_id and sign == 1 and changed.newest
  local last_word, last_leaf_seen, bits -- neighbouring rows often share a leaf
  for i = 1, #rows do
    if keys[i] then
      local member = is_id and endings[i] or keys[i] .. endings[i]
      local leaf = newest and newest[i] and last_leaf(changes, member)
        or index.leaves > 1 and call("ZLEXCOUNT", fences, "-", "[" .. member)
        or 0
      sizes[leaf] = (sizes[leaf] or 0) + (#member < long and sign or sign * shape.weight(member))
      local place = rows[i] % 32
      local word = (rows[i] - place) / 32
      if word ~= last_word or leaf ~= last_leaf_seen then
        if bits then
          add_bits(changes, last_word, last_leaf_seen, sign * bits)
        end
        last_word, last_leaf_seen, bits = word, leaf, 0
      end
      bits = bits + 2 ^ (31 - place)
      if sign == 1 then
        size = size + 1
        arguments[size] = "0"
      end
      size = size + 1
      arguments[size] = member
    end
  end
  if bits then
    add_bits(changes, last_word, last_leaf_seen, sign * bits)
  end
  return arguments
end

-- Records the leaves' new sizes, and returns the leaves that are uneven.
local function resize(index, size_changes)
  local sizes, at, uneven = add_to_words(index.base .. "sizes", size_changes), 0, {}
  for leaf, change in next, size_changes do
    if change ~= 0 then
      at = at + 1
      uneven[#uneven + 1] = shape.is_uneven(sizes[at], change) and leaf or nil
    end
  end
  return uneven
end

function write.write(position, changed)
  local index = order.open(position)
  local depth, was_empty, rows = #slices.keys(index), index.count == 0, changed.rows
  -- `words` has, for each word of the bitmaps, what it gains in each slice and then in `present`.
  local changes = { index = index, depth = depth, highest_power = 2 ^ (depth - 1), sizes = {}, words = {} }
  local removed = next(changed.before) and stage(changes, changed, changed.before, -1) or {}
  local added = stage(changes, changed, changed.after, 1)
  if added[1] or removed[1] then
    script.call("ZREM", index.members, removed)
    script.call("ZADD", index.members, added)
    for column = 1, depth + 1 do
      add_to_words(index.slices[column] or index.present, changes.words, column)
    end
    index.count = index.count + #added / 2 - #removed
    partition.state.sizes[position] = index.count
    require("indexes.order.leaves")(position, was_empty, resize(index, changes.sizes), #removed)
  end
  local form = partition.columns[position]
  if form then
    local cells, to_cell, parts = { unpack(rows) }, require("indexes.order.cells"), changed.after
    for i = 1, #rows do
      cells[i] = to_cell(form, parts[i])
    end
    require("rows.columns").write_all(index.base, rows, cells)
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
