-- Finds the rows that match a plan. Each node is a table with an `op` (see indexes/nodes.py):
--
--   "and", "or", "not"   of its `children`. An empty "and" is every row, and an empty "or" none.
--   "unfit"              the rows that are marked at any of its `positions` (see rows/unfit.lua)
--   "known"              see known.lua
--   "pruned"             see Pruner in stepwise.py
--   any other            a leaf, which the find.lua of its `kind` answers
--
-- Each returns a set and, if that may hold too many, a node that its rows must still pass in test.lua.

local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local filter = {}

local find_rows = {}
local has_checked_marks = false

function filter.candidates(node)
  if partition.state.rows == 0 then
    return rowset.of({})
  elseif partition.state.unfit and not has_checked_marks then
    require("rows.unfit").expect_known(partition.request.unfit)
    has_checked_marks = true
  end
  return (node.kind and require("indexes." .. node.kind .. ".find") or find_rows)[node.op](node)
end

function filter.rows(node)
  local set, recheck = filter.candidates(node)
  if not recheck then
    return set
  end
  script.afford(2 * rowset.count(set))
  script.note("checked row by row")
  return rowset.of((require("query.filter.test").sift(rowset.rows(set), recheck, "give up")))
end

find_rows["and"] = function(node)
  if not node.children[1] then
    return rowset.everything()
  end
  local sets, unwanted, rechecks, spans, us = {}, {}, {}, {}, 0
  for _, child in ipairs(node.children) do
    script.afford(0)
    if child.op == "not" then
      unwanted[#unwanted + 1] = filter.rows(child.children[1])
    else
      local set, recheck = filter.candidates(child)
      if set.count and set.count <= rowset.few() then
        return set, node
      end
      sets[#sets + 1], rechecks[#rechecks + 1] = set, recheck
      if set.index then
        spans[set.index] = set
        us = us + set.bitmap_us
      end
    end
  end
  script.afford(us)
  local algebra = require("rows.algebra")
  local set = algebra.intersect(sets)
  if unwanted[1] then
    set = algebra.subtract(set, algebra.unite(unwanted))
  end
  set.spans = spans -- no match lies outside these, which a sort on the same index can use
  return set, rechecks[1] and { op = "and", children = rechecks }
end

find_rows["or"] = function(node)
  local sets = {}
  for i, child in ipairs(node.children) do
    script.afford(0)
    sets[i] = filter.rows(child)
  end
  return require("rows.algebra").unite_in_time(sets)
end

find_rows["not"] = function(node)
  return require("rows.algebra").subtract(rowset.everything(), filter.rows(node.children[1]))
end

function find_rows.unfit(node)
  local sets = {}
  for i, position in ipairs(node.positions) do
    sets[i] = require("rows.unfit").rows(position)
  end
  return require("rows.algebra").unite(sets)
end

function find_rows.pruned(node)
  return rowset.everything(), node
end

function find_rows.known(node)
  return require("query.filter.known")(node)
end

return filter
