-- The bitmaps of an ordered index (see members.lua), which turn "from this rank on" into a dozen BITOPs,
-- however many rows that is.
--
--   fences    a sorted set that cuts the members into leaves. A member's leaf is its rank among them.
--   a, b, ..  slices: the lowest bit of a row's leaf number is that row's bit in bitmap a, and so on
--   present   the rows that have a value. The others have no member, and zeros in every slice.
--   sizes     32 bits for each leaf: how full it is

local order = require("indexes.order.members")
local partition = require("rows.partition")
local shape = require("indexes.order.shape")

local slices = {}

-- How many bits it takes to write the number.
function slices.bit_length(number)
  local _, exponent = math.frexp(number)
  return exponent
end

-- The slices' keys, lowest bit first. Call it before relying on any key but `members`.
function slices.keys(index)
  if not index.slices then
    local base, keys = index.base, { unpack(shape.LETTERS, 1, slices.bit_length(index.leaves - 1)) }
    for bit = 1, #keys do
      keys[bit] = base .. keys[bit]
    end
    if index.count > 0 then
      partition.expect(index.present, base .. "sizes", keys[1] and index.fences or index.present, unpack(keys))
    end
    index.slices = keys
  end
  return index.slices
end

function slices.size(index, leaf)
  return redis.call("BITFIELD_RO", index.base .. "sizes", "GET", "u32", leaf * 32)[1]
end

function slices.leaf(index, member)
  return index.leaves > 1 and redis.call("ZLEXCOUNT", index.fences, "-", "[" .. member) or 0
end

function slices.leaf_at(index, rank)
  slices.keys(index)
  return slices.leaf(index, order.members(index, rank, rank + 1)[1])
end

-- The rank of a leaf's first member.
function slices.start(index, leaf)
  if leaf <= 0 or leaf >= index.leaves then
    return leaf <= 0 and 0 or index.count
  end
  local fence = string.format("%d", leaf - 1)
  return order.rank(index, redis.call("ZRANGE", index.fences, fence, fence)[1])
end

-- A new bitmap of the rows in `leaf` or a later one: a binary comparison, from the lowest bit up.
-- With `within`, only its rows count, and their leaves must agree with `leaf` above the lowest `depth` bits.
function slices.from_leaf(index, leaf, within, depth)
  local bitmap, keys = require("rows.bitmap"), slices.keys(index)
  if leaf <= 0 or leaf >= index.leaves then
    return leaf <= 0 and bitmap.copy(index.present) or bitmap.blank()
  end
  depth = depth or #keys
  local target, inputs, count, operator = partition.scratch(), { unpack(keys) }, 0, nil
  for bit = 1, within and depth + 1 or depth do
    local wanted = (bit > depth or leaf % 2 == 1) and "AND" or operator and "OR"
    if wanted then
      if count > 1 and wanted ~= operator then
        inputs[1], count = bitmap.combine(operator, inputs, target, count), 1
      end
      count, operator = count + 1, wanted
      inputs[count] = bit > depth and within or keys[bit]
    end
    leaf = (leaf - leaf % 2) / 2
  end
  return bitmap.combine(operator, inputs, target, count)
end

-- A bitmap of the rows from a rank on. It cuts at the nearest fence, then corrects the rows in between.
local function from_rank(index, rank)
  if rank == 0 then
    slices.keys(index)
    return index.present
  end
  local bitmap, leaf = require("rows.bitmap"), slices.leaf_at(index, rank)
  local start, stop = slices.start(index, leaf), slices.start(index, leaf + 1)
  local is_near_start = rank - start <= stop - rank
  local key = slices.from_leaf(index, is_near_start and leaf or leaf + 1)
  if is_near_start then
    bitmap.write(key, order.to_digits(order.members(index, start, rank)), "0")
  else
    bitmap.write(key, order.to_digits(order.members(index, rank, stop)), "1")
  end
  return key
end

-- A bitmap of the rows whose rank is at least `from` and below `to`.
function slices.between(index, from, to)
  local key = from_rank(index, from)
  return to < index.count and require("rows.bitmap").combine("XOR", { key, from_rank(index, to) }) or key
end

return slices
