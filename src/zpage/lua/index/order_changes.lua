-- Writing an ordered index (see order.lua), and keeping its leaves near one size.
--
-- Leaves are numbered without gaps, so a split or a merge renumbers every later leaf. That is one binary
-- addition, carried through the slices for all rows at once.

local bitmap = require("index.bitmap")
local keys = require("index.keys")
local order = require("index.order")
local partition = require("index.partition")
local script = require("index.script")
local slices = require("index.slices")

local floor = math.floor

local order_changes = {}

-- By position: the members that come and go, what that adds to each leaf's size, and, for each word of the
-- bitmaps, what it adds to that word of `present` and then of each slice.
local staged = {}

local LONG_MEMBER = 512
local ZEROS = { string.byte(string.rep("\0", 32), 1, 32) }

-- A split costs more as the bitmaps grow, so leaves grow with them and the cost per insert stays level.
local function capacity()
  return math.max(partition.leaf_size, partition.state.slots / 2500)
end

-- Long members count for more, which keeps the bytes in a leaf bounded too.
local function weight(member)
  return 1 + floor(#member / LONG_MEMBER)
end

local function size_of(index, leaf)
  return redis.call("BITFIELD_RO", index.base .. "sizes", "GET", "u32", leaf * 32)[1]
end

-- The leaf for a member that goes on the very end. A full one is followed by a new one, with nothing to move,
-- as long as the slices that exist can number it. Only a batch does so: it has checked every index already.
local function last_leaf(changes, member)
  local index = changes.index
  changes.last_size = changes.last_size or size_of(index, index.leaves - 1)
  local size = changes.last_size + (changes.sizes[index.leaves - 1] or 0)
  if size >= 0.75 * capacity() and index.leaves < 2 ^ changes.depth and changes.added[1] then
    redis.call("ZADD", index.fences, "0", member)
    changes.last_size, index.leaves = 0, index.leaves + 1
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
  local sizes = changes.sizes
  sizes[leaf] = (sizes[leaf] or 0) + (#member < LONG_MEMBER and sign or sign * weight(member))

  local word, amount = bitmap.locate(slot)
  local amounts = changes.words[word]
  if not amounts then
    amounts = { unpack(ZEROS, 1, changes.depth + 1) }
    changes.words[word] = amounts
  end
  amount = amount * sign
  amounts[1] = amounts[1] + amount
  local power = 2 ^ changes.depth
  for at = changes.depth + 1, 2, -1 do
    power = power * 0.5
    if leaf >= power then
      amounts[at], leaf = amounts[at] + amount, leaf - power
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

-- Adds 1 to (`step` is 1) or takes 1 from (-1) the leaf number of every row in the scratch bitmap `carry`.
local function renumber(index, carry, step)
  local slice_keys, spare = slices.keys(index), partition.scratch()
  index.leaves = index.leaves + step
  local depth = slices.bit_length(index.leaves - 1)
  if depth > #slice_keys then
    slice_keys[depth] = bitmap.widen(slices.key(index, depth))
  end
  for _, slice in ipairs(slice_keys) do
    if redis.call("BITPOS", carry, "1") < 0 then
      break
    end
    if step == 1 then
      bitmap.combine("AND", { slice, carry }, spare) -- a bit that was 1 carries
      bitmap.combine("XOR", { slice, carry }, slice)
    else
      bitmap.combine("XOR", { slice, carry }, slice)
      bitmap.combine("AND", { slice, carry }, spare) -- a bit that became 1 borrows
    end
    carry, spare = spare, carry
  end
  if depth < #slice_keys then
    redis.call("DEL", table.remove(slice_keys))
  end
end

-- Replaces the sizes of `count` leaves by the given ones.
local function splice_sizes(index, leaf, count, ...)
  local key = index.base .. "sizes"
  local all = redis.call("GET", key)
  local sizes = struct.pack(">" .. string.rep("I4", select("#", ...)), ...)
  redis.call("SET", key, string.sub(all, 1, 4 * leaf) .. sizes .. string.sub(all, 4 * (leaf + count) + 1))
end

local function split(index, leaf, size)
  if size <= capacity() or (size <= 2 * capacity() and not script.has_time()) then
    return
  end
  local start, stop = slices.start(index, leaf), slices.start(index, leaf + 1)
  if stop - start < 2 then
    return
  end
  local moved = order.members(index, floor((start + stop) / 2) - 1, stop)
  local before = table.remove(moved, 1)
  local fence = string.sub(moved[1], 1, keys.shared_length(before, moved[1]) + 1)
  local moved_size = 0
  for i = 1, #moved do
    moved_size = moved_size + (#moved[i] < LONG_MEMBER and 1 or weight(moved[i]))
  end
  local later = slices.from_leaf(index, leaf + 1)
  bitmap.write(later, order.to_digits(moved), "1")
  renumber(index, later, 1)
  redis.call("ZADD", index.fences, "0", fence)
  splice_sizes(index, leaf, 1, size - moved_size, moved_size)
  script.spend(20 + moved_size / 2)
  split(index, leaf + 1, moved_size)
  split(index, leaf, size - moved_size)
end

-- Joins a leaf that has run low to its smaller neighbour, for as long as they fit in one.
-- `index.merges_due` go ahead even when time is short, or a feed could shed rows faster than leaves.
local function merge(index, leaf)
  while index.leaves > 1 and leaf < index.leaves do
    local size = size_of(index, leaf)
    local below = leaf > 0 and size_of(index, leaf - 1) or math.huge
    local above = leaf + 1 < index.leaves and size_of(index, leaf + 1) or math.huge
    local joined = size + math.min(below, above)
    local is_worthwhile = size == 0 or (size <= capacity() / 4 and joined <= 0.75 * capacity())
    if not (is_worthwhile and (index.merges_due > 0 or script.has_time())) then
      return
    end
    index.merges_due = index.merges_due - 1
    leaf = below <= above and leaf - 1 or leaf
    renumber(index, slices.from_leaf(index, leaf + 1), -1)
    redis.call("ZREMRANGEBYRANK", index.fences, leaf, leaf)
    splice_sizes(index, leaf, 2, joined)
    script.spend(20)
  end
end

local function rebalance(index, size_changes)
  local touched, sizes = {}, bitmap.add_to_words(index.base .. "sizes", size_changes)
  for leaf, change in pairs(size_changes) do
    touched[#touched + 1] = change ~= 0 and leaf or nil
  end
  local full, low, uneven = capacity(), capacity() / 4, {}
  for i, leaf in ipairs(touched) do
    if sizes[i] > full or (sizes[i] <= low and size_changes[leaf] < 0) then
      uneven[#uneven + 1] = leaf
    end
  end
  table.sort(uneven)
  script.allot(0.2)
  for i = #uneven, 1, -1 do -- from the top, so that the lower numbers stay valid
    local size = size_of(index, uneven[i])
    if size > full then
      split(index, uneven[i], size)
    else
      merge(index, uneven[i])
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
    bitmap.add_to_words(index.present, changes.words, 1)
    for bit, slice in ipairs(index.slices) do
      bitmap.add_to_words(slice, changes.words, bit + 1)
    end
    index.merges_due = 4 * #changes.removed / capacity()
    rebalance(index, changes.sizes)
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
