-- Reading an ordered index.
--
--   members   a sorted set, all scores 0, of: sort key, id key, slot in decimal, a byte for the slot's length
--   fences    a sorted set that cuts the members into leaves. A member's leaf is its rank among them.
--   a, b, ..  slices: the lowest bit of a row's leaf number is that row's bit in bitmap a, and so on
--   present   the rows that have a value. The others have no member, and zeros in every slice.
--   sizes     32 bits for each leaf: how full it is (see order_changes.lua)
--
-- The slices turn "from this leaf on" into a dozen BITOPs, however many rows that is.

local bitmap = require("index.bitmap")
local keys = require("index.keys")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local byte, sub = string.byte, string.sub

local order = {}

local opened = {}

function order.open(position)
  local index = opened[position]
  if not index then
    local base = partition.index_base(position)
    index = {
      position = position,
      base = base,
      members = base .. "members",
      fences = base .. "fences",
      present = base .. "present",
      count = partition.state.sizes[position],
      leaves = partition.state.leaves[position],
      slices = false,
    }
    if redis.call("ZCARD", index.members) ~= index.count then
      partition.damaged(index.members)
    end
    opened[position] = index
  end
  return index
end

-- How many bits it takes to write the number.
function order.bit_length(number)
  local _, exponent = math.frexp(number)
  return exponent
end

function order.slice_key(index, bit)
  return index.base .. string.char(96 + bit)
end

-- The slices' keys, lowest bit first. Call it before relying on any key but `members`.
function order.slices(index)
  if not index.slices then
    local slices = {}
    for bit = 1, order.bit_length(index.leaves - 1) do
      slices[bit] = order.slice_key(index, bit)
    end
    if index.count > 0 then
      partition.expect({ index.present, index.base .. "sizes", slices[1] and index.fences, unpack(slices) })
    end
    index.slices = slices
  end
  return index.slices
end

-- What follows the sort key in each of a row's members, and is the whole of its member in the id's index.
function order.ending(id, slot)
  local digits = string.format("%d", slot)
  return id .. digits .. string.char(#digits)
end

-- Replaces each member by its slot, left in decimal because a command takes that faster than a number.
function order.to_slots(members)
  for i = 1, #members do
    local member = members[i]
    members[i] = sub(member, -1 - byte(member, -1), -2)
  end
  script.spend(0.4 * #members)
  return members
end

local function to_numbers(slots)
  for i = 1, #slots do
    slots[i] = tonumber(slots[i])
  end
  return slots
end

-- The members whose rank is at least `from` and below `to`.
function order.members(index, from, to)
  return from < to and redis.call("ZRANGE", index.members, from, to - 1) or {}
end

function order.slots(index, from, to)
  return to_numbers(order.to_slots(order.members(index, from, to)))
end

-- The slots of the first `most` rows that have this key.
function order.find(index, key, most)
  script.spend(4)
  local low, high = "[" .. key, "(" .. key .. keys.PAST
  return to_numbers(order.to_slots(redis.call("ZRANGE", index.members, low, high, "BYLEX", "LIMIT", "0", most)))
end

-- How many members are below `bound`.
function order.rank(index, bound)
  script.spend(3)
  return bound == "" and 0 or redis.call("ZLEXCOUNT", index.members, "-", "(" .. bound)
end

function order.leaf(index, member)
  return index.leaves > 1 and redis.call("ZLEXCOUNT", index.fences, "-", "[" .. member) or 0
end

function order.leaf_at(index, rank)
  order.slices(index)
  return order.leaf(index, order.members(index, rank, rank + 1)[1])
end

-- The rank of a leaf's first member.
function order.start(index, leaf)
  if leaf <= 0 or leaf >= index.leaves then
    return leaf <= 0 and 0 or index.count
  end
  return order.rank(index, redis.call("ZRANGE", index.fences, leaf - 1, leaf - 1)[1])
end

-- A new bitmap of the rows in `leaf` or a later one: a binary comparison, from the lowest bit up.
-- With `within`, only its rows count, and their leaves must agree with `leaf` above the lowest `depth` bits.
function order.from_leaf(index, leaf, within, depth)
  local slices = order.slices(index)
  if leaf <= 0 or leaf >= index.leaves then
    return leaf <= 0 and bitmap.copy(index.present) or bitmap.blank()
  end
  local target, inputs, operator = partition.scratch(), {}, nil
  local function feed(key, next_operator)
    if inputs[2] and next_operator ~= operator then
      inputs = { bitmap.combine(operator, inputs, target) }
    end
    inputs[#inputs + 1], operator = key, next_operator
  end
  for bit = 1, depth or #slices do
    if leaf % 2 == 1 then
      feed(slices[bit], "AND")
    elseif operator then
      feed(slices[bit], "OR")
    end
    leaf = math.floor(leaf / 2)
  end
  if within then
    feed(within, "AND")
  end
  return bitmap.combine(operator, inputs, target)
end

-- A bitmap of the rows from a rank on: the nearest fence, corrected row by row.
local function from_rank(index, rank)
  if rank == 0 then
    order.slices(index)
    return index.present
  end
  local leaf = order.leaf_at(index, rank)
  local start, stop = order.start(index, leaf), order.start(index, leaf + 1)
  local is_near_start = rank - start <= stop - rank
  local key = order.from_leaf(index, is_near_start and leaf or leaf + 1)
  if is_near_start then
    bitmap.write(key, order.to_slots(order.members(index, start, rank)), "0")
  else
    bitmap.write(key, order.to_slots(order.members(index, rank, stop)), "1")
  end
  return key
end

-- The estimated cost of turning a span into a bitmap.
function order.painting_us()
  return 50 + 30 * bitmap.pass_us()
end

-- The set of rows between two ranks. It remembers them, so a page of it is a single ZRANGE.
function order.span(index, from, to)
  to = math.max(from, to)
  local span = { index = index, from = from, to = to, count = to - from }
  if span.count <= 2 * rows.few() then
    span.list = function()
      return order.slots(index, from, to)
    end
  else
    span.paint = function()
      local key = from_rank(index, from)
      return to < index.count and bitmap.combine("XOR", { key, from_rank(index, to) }) or key
    end
  end
  return span
end

-- Those of the set's rows whose member is at least `low` and, unless `high` is false, below it.
function order.clip(set, index, low, high)
  local from, to = order.rank(index, low), high and order.rank(index, high) or index.count
  if set.index == index then
    return order.span(index, math.max(from, set.from), math.min(to, set.to))
  elseif to - from == partition.state.rows and not set.is_everything then
    return set
  end
  return rows.intersect({ set, order.span(index, from, to) })
end

return order
