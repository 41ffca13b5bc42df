-- Finds the rows for the plan nodes of an index of places. A client is quicker with a large region: see measure.lua.

local leaves = require("indexes.geo.leaves")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local find = {}

-- Beyond this many leaves, the round trips that a client needs cost less than testing them here.
local MOST_LEAVES = 64

function find.placed(node)
  local index, count = leaves.open(node.position), partition.state.sizes[node.position]
  return count > 0 and { key = index.present, count = count } or rowset.of({})
end

function find.within(node)
  local index, holds, decode = leaves.open(node.position), require("indexes.geo.test").holds, struct.unpack
  local fences, more = leaves.covering(index, node.ranges, nil, MOST_LEAVES)
  script.afford(more and math.huge or 0.5 * leaves.CAPACITY * #fences)
  local rows, count = {}, 0
  for _, fence in ipairs(fences) do
    local leaf = leaves.read(index, fence)
    for at = 1, #leaf, leaves.BYTES do
      local row, lat, lon = decode(leaves.RECORD, leaf, at)
      if holds(node, lat, lon) then
        count = count + 1
        rows[count] = row
      end
    end
    script.spend(2 + #leaf / 40)
  end
  return rowset.of(rows)
end

return find
