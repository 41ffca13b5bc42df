-- Keeps the leaves of an ordered index (see slices.lua) near one size.
--
-- Leaves are numbered without gaps, so a split or a merge renumbers every later leaf. That is one binary
-- addition, carried through the slices for all rows at once.

local bitmap = require("rows.bitmap")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")
local shape = require("indexes.order.shape")
local slices = require("indexes.order.slices")

local floor = math.floor

-- Adds 1 to (`step` is 1) or takes 1 from (-1) the leaf number of every row in the scratch bitmap `carry`.
local function renumber(index, carry, step)
  local slice_keys, spare = slices.keys(index), partition.scratch()
  index.leaves = index.leaves + step
  local depth = slices.bit_length(index.leaves - 1)
  if depth > #slice_keys then
    slice_keys[depth] = bitmap.widen(index.base .. shape.LETTERS[depth])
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
  if size <= shape.capacity() or (size <= 2 * shape.capacity() and not script.has_time()) then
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
    moved_size = moved_size + shape.weight(moved[i])
  end
  local later = slices.from_leaf(index, leaf + 1)
  bitmap.write(later, order.to_digits(moved), "1")
  renumber(index, later, 1)
  redis.call("ZADD", index.fences, "0", fence)
  splice_sizes(index, leaf, 1, size - moved_size, moved_size)
  if index.splits then -- see append.lua
    index.splits[#index.splits + 1] = { index.position, leaf, fence, size - moved_size, moved_size }
  end
  script.spend(20 + moved_size / 2)
  split(index, leaf + 1, moved_size)
  split(index, leaf, size - moved_size)
end

-- Joins a nearly empty leaf to its smaller neighbour, for as long as they fit in one.
-- The first `index.merges_due` merges happen even over budget. Otherwise steady deletes could pile up empty leaves.
local function merge(index, leaf)
  while index.leaves > 1 and leaf < index.leaves do
    local size = slices.size(index, leaf)
    local below = leaf > 0 and slices.size(index, leaf - 1) or math.huge
    local above = leaf + 1 < index.leaves and slices.size(index, leaf + 1) or math.huge
    local joined = size + math.min(below, above)
    local is_worthwhile = size == 0 or (size <= shape.capacity() / 4 and joined <= 0.75 * shape.capacity())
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

-- Splits or merges these leaves, as far as time allows.
local function even_out(index, leaves, removed)
  index.merges_due = 4 * removed / shape.capacity()
  table.sort(leaves)
  script.allot(0.2)
  for i = #leaves, 1, -1 do -- from the top, so that the lower numbers stay valid
    local size = slices.size(index, leaves[i])
    if size > shape.capacity() then
      split(index, leaves[i], size)
    else
      merge(index, leaves[i])
    end
  end
end

-- Follows up a change that took `removed` members out, and left the `uneven` leaves too full or nearly empty.
return function(position, was_empty, uneven, removed)
  local index = order.open(position)
  if index.count == 0 then
    redis.call("DEL", index.present, index.fences, index.base .. "sizes", unpack(slices.keys(index)))
    index.leaves, index.slices = 1, {}
  else
    if was_empty then
      bitmap.widen(index.present)
    end
    if uneven[1] then
      even_out(index, uneven, removed)
    end
  end
  partition.state.leaves[position] = index.leaves
end
