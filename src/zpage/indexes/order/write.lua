-- Writing an ordered index (see members.lua, slices.lua and cells.lua).

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")
local slices = require("indexes.order.slices")

local call = redis.call

local write = {}

local ZEROS = { string.byte(string.rep("\0", 32), 1, 32) }

-- The leaf for a member that goes on the very end. A full one is followed by a new one, with nothing to move,
-- as long as the slices that exist can number it.
local function last_leaf(changes, member)
  local index = changes.index
  changes.room = (changes.room or 0.75 * slices.capacity() - slices.size(index, index.leaves - 1)) - 1
  if changes.room < 0 and index.leaves < 2 ^ changes.depth then
    call("ZADD", index.fences, "0", member)
    changes.room, index.leaves = 0.75 * slices.capacity() - 1, index.leaves + 1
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
  local is_id, endings, fences, long = index.position == entries.ID, order.endings(changed), index.fences, slices.LONG
  local newest = is_id and sign == 1 and rows[2] and changed.newest
  local last_word, last_leaf_seen, bits -- neighbouring rows often share a leaf
  for i = 1, #rows do
    if keys[i] then
      local member = is_id and endings[i] or keys[i] .. endings[i]
      local leaf = newest and newest[i] and last_leaf(changes, member)
        or index.leaves > 1 and call("ZLEXCOUNT", fences, "-", "[" .. member)
        or 0
      sizes[leaf] = (sizes[leaf] or 0) + (#member < long and sign or sign * slices.weight(member))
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

local function write_bitmaps(changes)
  local index, _, amounts = changes.index, next(changes.words)
  for column = 1, changes.depth + 1 do
    local key = index.slices[column] or index.present
    if not changes.only_row then
      bitmap.add_to_words(key, changes.words, column)
    elseif amounts[column] ~= 0 then -- a shorter command, for the server and for its log
      call("SETBIT", key, changes.only_row, amounts[column] > 0 and "1" or "0")
    end
  end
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
    write_bitmaps(changes)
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
  local index = order.open(position)
  local depth = #slices.keys(index)
  -- `sizes` has what each leaf gains. `words` has, for each word of the bitmaps, what it gains in each slice and then
  -- in `present`.
  local changes = { index = index, depth = depth, highest_power = 2 ^ (depth - 1), sizes = {}, words = {} }
  changes.only_row = not changed.rows[2] and string.format("%d", changed.rows[1])
  changes.removed = next(changed.before) and stage(changes, changed, changed.before, -1) or {}
  changes.added = stage(changes, changed, changed.after, 1)
  if changes.added[1] or changes.removed[1] then
    apply(changes)
  end
  local form, rows = partition.columns[position], changed.rows
  if form then
    require("rows.columns").write(position, rows, require("indexes.order.cells")(form, changed.after, #rows))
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
