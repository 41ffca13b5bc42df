-- The rows of a "known" node, whose `matches` the client worked out in earlier scripts: a bitmap, or a list.
--
-- They matched the node's `plan` at its `revision` (see rows/log.lua). Those that have changed since are tested again,
-- so the set never has a row that no longer matches, or one that has gone to another record. A row that has come to
-- match meanwhile is not added. With no revision, only the free rows are left out.
--
-- Failure: {"outdated"} if too many have changed. The client then tests those in steps (see stepwise.py).

local algebra = require("rows.algebra")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local MOST_TESTED, MOST_LOGGED = 4 * partition.leaf_size, 40 * partition.leaf_size

local function set_of(node)
  if type(node.matches) == "table" then
    local is_current = node.revision == partition.state.revision
    return rowset.of(is_current and node.matches or algebra.among(rowset.everything(), node.matches))
  end
  local bitmap, key = require("rows.bitmap"), partition.scratch()
  redis.call("SET", key, node.matches)
  return { key = bitmap.combine("AND", { bitmap.widen(key), rowset.key(rowset.everything()) }, key) }
end

-- Its rows that may have changed. It takes them all if that is less work than reading the log.
local function changed_among(set, revision)
  local log = require("rows.log")
  local distance = log.distance(revision)
  if distance <= MOST_LOGGED and (distance < partition.leaf_size or distance < 4 * rowset.count(set)) then
    local packed, reached = log.since(revision)
    if reached == partition.state.revision then
      local distinct = {}
      for row in pairs(script.as_set(require("rows.packing").unpack(packed))) do
        distinct[#distinct + 1] = row
      end
      return algebra.pick(distinct, set, 1)
    end
  end
  return rowset.count(set) <= MOST_TESTED and rowset.rows(set)
end

return function(node)
  local set = set_of(node)
  if not node.revision or node.revision == partition.state.revision then
    return set
  end
  local changed = changed_among(set, node.revision)
  if not changed or #changed > MOST_TESTED then
    script.fail("outdated")
  elseif not changed[1] then
    return set
  end
  local passing, seen = require("query.filter.test").sift(changed, node.plan, "stop")
  partition.expect_covered()
  if seen < #changed then
    script.fail("outdated")
  end
  return algebra.subtract(set, rowset.of(algebra.pick(changed, rowset.of(passing), 0)))
end
