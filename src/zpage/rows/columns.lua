-- Columns: a cell of fixed width for each row, so that a client can read the values of many rows as one array.
--
--   column:N   a string with the cells of block N. Blocks keep each string small, and let a reader skip rows.
--
-- A cell of zeros says nothing, and a reader then asks the row's entry. It stands for a value that does not fit, so a
-- lost block makes answers slower and never wrong. A cell of 255s says that the row has no value.

local partition = require("rows.partition")
local script = require("rows.script")

local call, format = redis.call, string.format

local columns = {}

local BLOCK = partition.block_rows

-- Stores the cells of `count` rows, or of one, from this row on. They must be in one block.
-- A free row's cell is zeros, so that nothing of a deleted record stays behind.
function columns.write(index_base, row, cells, count)
  if partition.state.rows == 0 then
    for block = 0, partition.state.extent / BLOCK do
      call("DEL", index_base .. format("column:%d", block))
    end
    return
  end
  local place, width = row % BLOCK, #cells / (count or 1)
  local key = index_base .. format("column:%d", (row - place) / BLOCK)
  if place == 0 and row > 0 then -- made at its full size, since a string that grows reserves double
    call("BITFIELD", key, "INCRBY", "u1", 8 * width * BLOCK - 1, "0")
  end
  call("SETRANGE", key, format("%d", place * width), cells)
end

-- The same for rows that may reach into further blocks.
function columns.write_run(index_base, row, cells, count)
  local width, done = #cells / count, 0
  while done < count do
    local size = math.min(count - done, BLOCK - (row + done) % BLOCK)
    columns.write(index_base, row + done, string.sub(cells, done * width + 1, (done + size) * width), size)
    done = done + size
  end
end

-- Stores a cell for each row. Neighbours share a command.
function columns.write_all(index_base, rows, cells)
  if partition.state.rows == 0 then
    return columns.write(index_base)
  end
  local first = 1
  for i = 1, #rows do
    local following = rows[i] + 1
    if rows[i + 1] ~= following or following % BLOCK == 0 then
      local joined = first == i and cells[i] or table.concat(cells, "", first, i)
      columns.write(index_base, rows[first], joined, i - first + 1)
      first = i + 1
    end
  end
end

-- One row's cell, or "" if its block is lost. Also returns the block's key.
function columns.read(position, width, row)
  local place = row % BLOCK
  local key = partition.index_base(position) .. format("column:%d", (row - place) / BLOCK)
  script.spend(2)
  return call("GETRANGE", key, format("%d", place * width), format("%d", place * width + width - 1)), key
end

function columns.assert(position, row, cell)
  local stored, key = columns.read(position, #cell, row)
  partition.assert(stored == cell, key)
end

return columns
