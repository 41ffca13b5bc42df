-- Compares an index of places with the entries: each record must match its entry, and each place must have one.
--
-- The cursor is {from} while it goes through the leaves, and then {row}.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local leaves = require("indexes.geo.leaves")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

local function verify_leaf(position, index, fence)
  local leaf, seen = leaves.read(index, fence), {}
  for at = 1, #leaf, leaves.BYTES do
    local row, record = struct.unpack("<I4", leaf, at), string.sub(leaf, at, at + leaves.BYTES - 1)
    local is_true = redis.call("GETBIT", index.present, row) == 1 and entries.get(row)[position] == record:sub(5)
    is_true = is_true and not seen[row] and leaves.fence(index, "[" .. leaves.place(record)) == fence
    partition.assert(is_true, index.at .. fence)
    seen[row] = true
    script.spend(4)
  end
  return #leaf / leaves.BYTES
end

return function(position, cursor)
  local index, count = leaves.open(position), 0
  if cursor and cursor.row then
    local row = walk(rowset.everything(), cursor.row, function(row, entry)
      local is_placed = entry[position] and 1 or 0
      partition.assert(redis.call("GETBIT", index.present, row) == is_placed, index.present)
      count = count - is_placed
    end)
    return row and { row = row }, count
  end
  partition.assert(bitmap.count(index.present) == partition.state.sizes[position], index.present)
  local most = math.ceil(partition.budget_us / (8 * leaves.CAPACITY))
  local fences, from = leaves.covering(index, { { "", "g" } }, cursor and cursor.from, most)
  for _, fence in ipairs(fences) do
    count = count + verify_leaf(position, index, fence)
  end
  return from and { from = from } or { row = 0 }, count
end
