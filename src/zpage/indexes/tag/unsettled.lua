-- The rows whose postings are still being written (see backlog.lua). Queries read their entries instead.

local partition = require("rows.partition")
local rowset = require("rows.rowset")

local unsettled = { key = partition.key("unsettled") }

function unsettled.has(row)
  return redis.call("SISMEMBER", unsettled.key, row) == 1
end

-- Returns two sets: all unsettled rows, and those of them that pass a plan node.
function unsettled.test(node)
  local rows = redis.call("SMEMBERS", unsettled.key)
  for i = 1, #rows do
    rows[i] = tonumber(rows[i])
  end
  local all = rows[1] and rowset.of(rows) or partition.damaged(unsettled.key)
  local test = require("indexes.tag.test")[node.op]
  local live = require("rows.algebra").intersect({ all, { key = rowset.key(rowset.everything()) } })
  return all, rowset.of((require("rows.entries").sift(rowset.rows(live), test, node)))
end

-- Corrects the set that the postings gave for a node.
function unsettled.correct(set, node)
  if not partition.state.backlog then
    return set
  end
  local algebra, all, passing = require("rows.algebra"), unsettled.test(node)
  return algebra.unite({ algebra.subtract(set, all), passing })
end

return unsettled
