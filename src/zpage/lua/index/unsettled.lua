-- The rows whose postings are still being written (see backlog.lua). Queries read their entries instead.

local partition = require("index.partition")
local rows = require("index.rows")

local unsettled = { key = partition.key("unsettled") }

-- Whether the backlog may hold changes to the index at a position.
function unsettled.affects(position)
  local kind = partition.kinds[position]
  return kind == "text" and partition.state.backlog or kind == "tags" and partition.state.tags_wait
end

function unsettled.has(slot)
  return redis.call("SISMEMBER", unsettled.key, slot) == 1
end

-- All of them, and those that pass a filter's node.
function unsettled.test(node)
  local slots = redis.call("SMEMBERS", unsettled.key)
  for i = 1, #slots do
    slots[i] = tonumber(slots[i])
  end
  local all = slots[1] and rows.of(slots) or partition.damaged(unsettled.key)
  local live = require("index.algebra").intersect({ all, { key = rows.key(rows.everything()) } })
  return all, rows.of((require("index.judge").sift(rows.slots(live), node)))
end

-- Corrects the set that the postings gave for a node.
function unsettled.correct(set, node)
  if not unsettled.affects(node[2]) then
    return set
  end
  local algebra, all, passing = require("index.algebra"), unsettled.test(node)
  return algebra.unite({ algebra.subtract(set, all), passing })
end

return unsettled
