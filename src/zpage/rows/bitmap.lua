-- Bitmaps with one bit for each row. They are all kept `state.width` bytes long, because BITOP falls
-- back to a byte at a time when its inputs differ in length.
--
-- Rows may be given as numbers or in decimal. Redis 7.0 is four times as slow as string.format to write out
-- a number that it gets as an argument.

local partition = require("rows.partition")
local script = require("rows.script")

local floor, format = math.floor, string.format

local bitmap = {}

local MOST_INPUTS = 16 -- BITOP's fast path takes no more
local DENSE_GAP, DENSE_BYTES = 128, 256

-- BITOP over the inputs, or the first `count` of them, into `target` or a new scratch key.
function bitmap.combine(operator, inputs, target, count)
  target, count = target or partition.scratch(), count or #inputs
  redis.call("BITOP", operator, target, unpack(inputs, 1, math.min(count, MOST_INPUTS)))
  for first = MOST_INPUTS + 1, count, MOST_INPUTS - 1 do
    redis.call("BITOP", operator, target, target, unpack(inputs, first, math.min(count, first + MOST_INPUTS - 2)))
  end
  script.spend((count + 1) * partition.pass_us())
  return target
end

function bitmap.count(key)
  script.spend(4 * partition.pass_us())
  return redis.call("BITCOUNT", key)
end

-- Creates the key, or pads it with zeros in place.
function bitmap.widen(key)
  redis.call("BITFIELD", key, "INCRBY", "u1", partition.state.width * 8 - 1, "0")
  return key
end

function bitmap.blank()
  return bitmap.widen(partition.scratch())
end

local zeros

-- Pads a stored bitmap by rewriting it. When a string grows in place, Redis reserves as much memory again.
function bitmap.pad(key)
  zeros = zeros or bitmap.blank()
  bitmap.combine("OR", { key, zeros }, key)
  script.spend(10 * partition.pass_us()) -- for touching fresh memory
end

function bitmap.copy(key)
  local target = partition.scratch()
  redis.call("COPY", key, target)
  script.spend(2 * partition.pass_us())
  return target
end

local write_arguments = {}

-- Sets each row's bit to `value` ("0" or "1"), and returns what the bits were.
function bitmap.write(key, rows, value)
  script.spend(0.5 * #rows)
  if #rows == 1 then
    return { redis.call("SETBIT", key, rows[1], value) }
  end
  local arguments, is_text = write_arguments, type(rows[1]) == "string"
  for i = 1, #rows do
    local at = 4 * i
    arguments[at - 3] = "SET"
    arguments[at - 2] = "u1"
    arguments[at - 1] = is_text and rows[i] or format("%d", rows[i])
    arguments[at] = value
  end
  return script.call("BITFIELD", key, arguments, 4 * #rows)
end

-- A scratch bitmap of these rows. Scratch keys are not replicated, so one SETBIT for each row is quickest.
function bitmap.of(rows)
  local key, call = bitmap.blank(), redis.call
  for i = 1, #rows do
    call("SETBIT", key, format("%d", rows[i]), "1")
  end
  script.spend(0.4 * #rows)
  return key
end

local function append_bits(rows, bytes, first_row, from)
  local count = #rows
  for at = 1, #bytes do
    local bits, row = bytes[at], first_row + 8 * at - 8
    while bits > 0 do
      if bits >= 128 then
        bits = bits - 128
        if row >= from then
          count = count + 1
          rows[count] = row
        end
      end
      bits, row = bits * 2, row + 1
    end
  end
end

-- Lists the rows whose bit is set, starting at `from`, until it has at least `wanted`.
-- Also returns the next `from`, or nil at the end.
function bitmap.rows(key, from, wanted)
  local rows, previous = {}, -DENSE_GAP
  while #rows < wanted do
    local row = redis.call("BITPOS", key, "1", format("%d", from), "-1", "BIT")
    if row < from then
      from = nil
      break
    elseif row - previous < DENSE_GAP then
      local first = floor(row / 8)
      local stretch = redis.call("GETRANGE", key, first, first + DENSE_BYTES - 1)
      append_bits(rows, { string.byte(stretch, 1, -1) }, first * 8, row)
      from = (first + #stretch) * 8
      previous = from
    else
      rows[#rows + 1] = row
      from, previous = row + 1, row
    end
    if from >= partition.state.extent then
      from = nil
      break
    end
  end
  script.spend(#rows)
  return rows, from
end

return bitmap
