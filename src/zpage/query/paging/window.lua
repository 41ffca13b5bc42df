-- Orders a set by several fields. `sorts` is a list of {position, descending} that ends with the id.
--
-- The first field's index finds the window. Only the ties at its two edges can include rows outside it, and each is
-- a smaller set that the next field orders in the same way. Rows with no value are one more tie, at the end.

local entries = require("rows.entries")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local spans = require("indexes.order.spans")

local paging = {}

-- Whether an index's own order, by value and then id, is all that is left to sort by.
local function settles_ties(sorts, level)
  return level == #sorts or (level + 1 == #sorts and sorts[level][2] == sorts[level + 1][2])
end

local function with_value(set, index)
  return spans.clip(set, index, "", false)
end

local function equal_to(set, index, key)
  return spans.clip(set, index, key, key .. keys.PAST)
end

local function count_before(set, index, descending, key)
  return rowset.count(descending and spans.clip(set, index, key .. keys.PAST, false) or spans.clip(set, index, "", key))
end

-- The `wanted` rows after the first `skip`. Every row of the set has a value, and there are enough of them.
local function by_one_field(set, index, descending, skip, wanted)
  skip = descending and set.count - skip - wanted or skip
  local rows
  if set.index == index then
    script.note("read by rank")
    rows = order.rows(index, set.from + skip, set.from + skip + wanted)
  else
    rows = require("query.paging.seek").rows(set, index, skip, wanted)
  end
  return descending and script.reverse(rows) or rows
end

local take

-- Puts `rows`, which are a window of `set` by this level's field alone, in their final order.
local function break_ties(rows, set, sorts, level, skip, found)
  local position, descending = unpack(sorts[level])
  local index, loaded = order.open(position), entries.load(rows)
  local function key_at(i)
    return entries.part(loaded[rows[i]], rows[i], position)
  end
  local first_key, last_key, head, tail = key_at(1), key_at(#rows), 1, 1
  local first_tie = equal_to(set, index, first_key)
  if first_key == last_key then
    local passed = skip > 0 and skip - count_before(set, index, descending, first_key) or 0
    return take(first_tie, sorts, level + 1, passed, #rows, found)
  end
  while key_at(head + 1) == first_key do
    head = head + 1
  end
  while key_at(#rows - tail) == last_key do
    tail = tail + 1
  end
  take(first_tie, sorts, level + 1, rowset.count(first_tie) - head, head, found)
  require("query.paging.sorting").window({ unpack(rows, head + 1, #rows - tail) }, sorts, level, 0, #rows, found)
  take(equal_to(set, index, last_key), sorts, level + 1, 0, tail, found)
end

function take(set, sorts, level, skip, wanted, found)
  wanted = math.min(wanted, rowset.count(set) - skip)
  if wanted <= 0 then
    return
  end
  local position, descending = unpack(sorts[level])
  local is_span = set.is_everything or (set.index and set.index.position == position)
  if not (is_span and settles_ties(sorts, level)) and rowset.is_sortable(set, wanted) then
    script.note("sorted a short list")
    return require("query.paging.sorting").window(rowset.rows(set), sorts, level, skip, wanted, found)
  end
  local index = order.open(position)
  local valued = with_value(set, index)
  local valued_wanted = math.max(0, math.min(wanted, rowset.count(valued) - skip))
  if valued_wanted > 0 then
    local rows = by_one_field(valued, index, descending, skip, valued_wanted)
    if settles_ties(sorts, level) then
      script.extend(found, rows)
    else
      break_ties(rows, valued, sorts, level, skip, found)
    end
  end
  if valued_wanted < wanted then
    local without_value = require("rows.algebra").subtract(set, valued)
    take(without_value, sorts, level + 1, math.max(0, skip - valued.count), wanted - valued_wanted, found)
  end
end

-- The set's rows that have a value and sort after the anchor. Only valid where `settles_ties` holds.
local function beyond(set, sorts, level, anchor)
  local index, descending, key = order.open(sorts[level][1]), sorts[level][2], anchor[level]
  local stem = level == #sorts and key or key .. anchor[#sorts]
  return descending and spans.clip(set, index, "", stem) or spans.clip(set, index, stem .. keys.PAST, false)
end

-- How many of the set's rows sort no later than `anchor`: a sort key, or false, for each of `sorts`.
local function count_through(set, sorts, anchor)
  local count = 0
  for level, sort in ipairs(sorts) do
    if rowset.count(set) == 0 then
      break
    end
    local index, descending, key = order.open(sort[1]), sort[2], anchor[level]
    if not key then
      local valued = with_value(set, index)
      count, set = count + rowset.count(valued), require("rows.algebra").subtract(set, valued)
    elseif settles_ties(sorts, level) then
      return count + rowset.count(with_value(set, index)) - rowset.count(beyond(set, sorts, level, anchor))
    else
      count, set = count + count_before(set, index, descending, key), equal_to(set, index, key)
    end
  end
  return count
end

-- The same for a short list, from its entries. It is slower, but needs no scratch bitmap.
local function count_listed_through(rows, sorts, anchor)
  return #entries.sift(rows, function(_, entry, row)
    for level, sort in ipairs(sorts) do
      local key, bound = entries.part(entry, row, sort[1]) or false, anchor[level]
      if key ~= bound then
        return key and (not bound or keys.less(key, bound) ~= sort[2])
      end
    end
    return true
  end)
end

-- Returns up to `wanted` rows, after skipping `skip` from the anchor (backwards, if negative) or from the start.
-- Also returns how many rows sort no later than the anchor.
function paging.window(set, sorts, anchor, skip, wanted)
  local found, before = {}, 0
  if anchor and rowset.is_sortable(set, 0) and not pcall(partition.scratch) then
    before = count_listed_through(rowset.rows(set), sorts, anchor)
  elseif anchor and anchor[1] and settles_ties(sorts, 1) and rowset.count(set) > 0 then
    -- A cursor's page is the first of the rows ahead, and so is found with no deep search.
    local ahead, valued = beyond(set, sorts, 1, anchor), with_value(set, order.open(sorts[1][1]))
    before = rowset.count(valued) - rowset.count(ahead)
    if skip >= 0 and (skip + wanted <= ahead.count or valued.count == set.count) then
      take(ahead, sorts, 1, skip, wanted, found)
      return found, before
    end
  elseif anchor then
    before = count_through(set, sorts, anchor)
  end
  take(set, sorts, 1, math.max(before + skip, 0), wanted + math.min(before + skip, 0), found)
  return found, before
end

return paging
