-- Sets of rows. A set is a table that holds, or knows how to make, either form of itself:
--
--   slots, or list(set)   its slots, when it is small enough for that to be the cheaper form
--   key, or paint(set)    a bitmap, which must not be changed
--   count                 its size, when that is known without counting
--
-- Nothing is read until a form is asked for, so a query can compare sizes before it does any work.

local partition = require("index.partition")

local rows = {}

function rows.of(slots)
  return { slots = slots, count = #slots }
end

local function live()
  local key = partition.key("live")
  partition.expect(key)
  return key
end

function rows.everything()
  return { count = partition.state.rows, paint = live, is_everything = true }
end

-- Up to this many rows, looking at each is quicker than working on bitmaps.
function rows.few()
  return math.min(partition.leaf_size / 3 + partition.state.width / 1200, 2000)
end

function rows.is_listed(set)
  return set.slots ~= nil or set.list ~= nil
end

function rows.key(set)
  set.key = set.key or set.paint and set:paint() or require("index.bitmap").of(rows.slots(set))
  return set.key
end

function rows.count(set)
  set.count = set.count or require("index.bitmap").count(rows.key(set))
  return set.count
end

function rows.slots(set)
  set.slots = set.slots or set.list and set:list() or require("index.bitmap").slots(rows.key(set), 0, rows.count(set))
  return set.slots
end

return rows
