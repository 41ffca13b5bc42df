-- Sets of rows. A set is a table that holds, or knows how to make, either form of itself:
--
--   rows, or list(set)       a list, when the set is small enough for that to be the cheaper form
--   pack(set)                optional: that list with 4 bytes for each row, if it is stored so
--   key, or to_bitmap(set)   a bitmap, which must not be changed
--   bitmap_us                the cost of making the bitmap, if that is high
--   count                    its size, when that is known without counting
--
-- Nothing is read until a form is asked for, so a query can compare sizes before it does any work.

local partition = require("rows.partition")

local rowset = {}

function rowset.of(rows)
  return { rows = rows, count = #rows }
end

local function live()
  local key = partition.key("live")
  partition.expect(key)
  return key
end

function rowset.everything()
  return { count = partition.state.rows, to_bitmap = live, is_everything = true }
end

-- Up to this many rows, looking at each is quicker than working on bitmaps.
function rowset.few()
  return math.min(partition.leaf_size / 3 + partition.state.width / 1200, 2000)
end

function rowset.is_listed(set)
  return set.rows ~= nil or set.list ~= nil
end

-- Whether it is a list so short that sorting it all is quicker than making a bitmap of it to cut.
-- `wanted` is how many of its rows have to be read in any case.
function rowset.is_sortable(set, wanted)
  local most = math.min(partition.leaf_size / 2 + partition.state.width / 300, 3000)
  return rowset.is_listed(set) and set.count <= most + wanted
end

function rowset.key(set)
  set.key = set.key or set.to_bitmap and set:to_bitmap() or require("rows.bitmap").of(rowset.rows(set))
  return set.key
end

function rowset.count(set)
  set.count = set.count or require("rows.bitmap").count(rowset.key(set))
  return set.count
end

function rowset.rows(set)
  set.rows = set.rows or set.list and set:list() or require("rows.bitmap").rows(rowset.key(set), 0, rowset.count(set))
  return set.rows
end

return rowset
