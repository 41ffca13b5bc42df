-- Tests single rows against a plan (see find.lua), by their entries.

local partition = require("rows.partition")
local script = require("rows.script")

local test = {}

local tests = {}
local may_give_up = false

local function test_for(node)
  node.test = (node.kind and require("indexes." .. node.kind .. ".test") or tests)[node.op]
  return node.test
end

function test.passes(node, entry, row)
  return (node.test or test_for(node))(node, entry, row)
end

-- See entries.sift.
function test.sift(rows, node, when_late)
  may_give_up = when_late
  local kept, seen = require("rows.entries").sift(rows, test_for(node), node, when_late)
  may_give_up = false
  return kept, seen
end

-- Whether any child gives this answer.
local function any_child(answer, node, entry, row)
  local children = node.children
  for i = 1, #children do
    if i % 8 == 0 then -- many conditions can outlast the budget on one row, and the client can ask for them in turn
      script.spend(3)
      if may_give_up then
        script.afford(-script.budget_us)
      end
    end
    local child = children[i]
    if (not (child.test or test_for(child))(child, entry, row)) ~= answer then
      return true
    end
  end
  return false
end

tests["and"] = function(node, entry, row)
  return not any_child(false, node, entry, row)
end

tests["or"] = function(node, entry, row)
  return any_child(true, node, entry, row)
end

tests["not"] = function(node, entry, row)
  return not test.passes(node.children[1], entry, row)
end

function tests.unfit(node, entry, row)
  for _, position in ipairs(node.positions) do
    if not entry[position] and require("rows.unfit").has(position, entry, row) then
      return true
    end
  end
  return false
end

-- Only the rows that known.lua gave for the node are ever tested against it.
function tests.known()
  return true
end

-- A row with a key that the plan does not cover cannot be tested yet: see partition.expect_covered.
function tests.pruned(node, entry, row)
  local parts, is_covered = require("rows.parts"), true
  for position, covered in pairs(node.covered) do
    covered.set = covered.set or script.as_set(covered)
    for _, key in ipairs(parts.keys(parts.read(entry, row, position))) do
      if not covered.set[key] then
        is_covered, partition.uncovered = false, script.extend(partition.uncovered or {}, { position, key })
      end
    end
  end
  return is_covered and test.passes(node.plan, entry, row)
end

return test
