-- Returns a function that gives the keys of the tag index at a position. postings.lua says what they hold.

local partition = require("rows.partition")

local opened = {}

return function(position)
  local index = opened[position]
  if not index then
    local base = partition.index_base(position)
    local heads = base .. "heads"
    index = { position = position, base = base, heads = heads, chunks = base .. "chunks", bits = base .. "bits:" }
    if redis.call("HLEN", heads) ~= partition.state.sizes[position] then
      partition.damaged(heads)
    end
    opened[position] = index
  end
  return index
end
