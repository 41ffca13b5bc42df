-- Gives the leaves that cover some ranges of codes as they are. distances.py does the geometry.

local leaves = require("indexes.geo.leaves")
local partition = require("rows.partition")

return function(position, ranges, from)
  local index, most = leaves.open(position), math.ceil(partition.budget_us / (4 + leaves.CAPACITY / 16))
  local found, following = leaves.covering(index, ranges, from, most)
  for i = 1, #found do
    found[i] = leaves.read(index, found[i])
  end
  return found, leaves.BYTES, following
end
