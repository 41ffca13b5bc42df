-- Finds a plan node's matches among the rows of a text index that are in no segment yet.

local partition = require("rows.partition")
local pending = require("indexes.segments.pending")
local rowset = require("rows.rowset")
local script = require("rows.script")

local TEST_US = 2 -- for one row

-- The rows whose text in `recent` holds the needle.
local function search(recent, needle)
  local find, rows, start = string.find, {}, 1
  local at = find(recent, needle, 1, true)
  while at do
    local ending = find(recent, "\0", start, true)
    local space = find(recent, " ", ending, true)
    if at < ending then
      rows[#rows + 1] = string.sub(recent, ending + 1, space - 1) + 0
    end
    start = space + 1
    at = at < start and find(recent, needle, start, true) or at >= start and at
  end
  return rows
end

-- The pending rows that may match a node, and whether they all do.
return function(index, node)
  partition.expect(index.pending_key)
  local set, recent = { key = index.pending_key, count = index.state.pending }, pending.recent(index)
  local rows = recent and search(recent, node.needle)
  script.spend(recent and set.count / 4 + #recent / 400 or 0)
  if rows and not index.state.has_left and (node.op == "contains" or not rows[1]) then
    return rowset.of(rows), true
  elseif rows then
    local distinct = {}
    for row in pairs(script.as_set(rows)) do
      distinct[#distinct + 1] = row
    end
    set = rowset.of(require("rows.algebra").pick(distinct, set, 1))
  elseif not script.has_time(2 * TEST_US * index:backlog()) then
    return set, false
  end
  local test = require("indexes.text.test")[node.op]
  return rowset.of((require("rows.sift")(rowset.rows(set), test, node))), true
end
