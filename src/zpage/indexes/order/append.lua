-- Stores what a client has worked out for new rows at the end of an ordered index that is not empty:
--   members   those of the rows that have a value
--   bits      a stretch of `present`, and then of each slice. A stretch is the bytes from the first row's on.
--   sizes     all the leaves' new sizes
--   fullest   the leaves that have gained, 4 bytes each, the fullest first
--   cells     optional: the rows' cells

local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")
local shape = require("indexes.order.shape")
local slices = require("indexes.order.slices")

local call, format = redis.call, string.format

local append = {}

-- The first byte may hold earlier rows too.
function append.set_bits(key, first_row, stretch)
  local at = math.floor(first_row / 8)
  call("BITFIELD", key, "INCRBY", "u8", format("#%d", at), format("%d", string.byte(stretch)))
  call("SETRANGE", key, format("%d", at + 1), string.sub(stretch, 2))
end

-- Adds {position, leaf, new fence, lower size, upper size} to `splits` for each leaf that it then splits.
function append.write(position, first_row, count, prepared, splits)
  local index, members, arguments = order.open(position), prepared.members, {}
  for i = 1, #members do
    arguments[2 * i - 1], arguments[2 * i] = "0", members[i]
  end
  script.call("ZADD", index.members, arguments)
  for i, stretch in ipairs(prepared.bits) do
    append.set_bits(slices.keys(index)[i - 1] or index.present, first_row, stretch)
  end
  call("SET", index.base .. "sizes", prepared.sizes)
  if prepared.cells then
    require("rows.columns").write_run(index.base, first_row, prepared.cells, count)
  end
  index.count = index.count + #members
  partition.state.sizes[position] = index.count

  local uneven = {}
  for at = 1, #prepared.fullest, 4 do
    local leaf = struct.unpack("<I4", prepared.fullest, at)
    if not shape.is_uneven(struct.unpack(">I4", prepared.sizes, 4 * leaf + 1), 1) then
      break
    end
    uneven[#uneven + 1] = leaf
  end
  index.splits = splits
  require("indexes.order.leaves")(position, false, uneven, 0)
  index.splits = nil
end

return append
