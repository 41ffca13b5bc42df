-- Pages where no scratch bitmap can be written, as on a replica, while some rows are over but not yet reclaimed.
--
-- Elsewhere those rows are subtracted from the set (see storage/lifetimes.lua). Here the window is taken from the whole
-- set, and a sort of just those rows tells how far they have shifted it.

local algebra = require("rows.algebra")
local order = require("indexes.order.members")
local paging = require("query.paging.window")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local sorting = require("query.paging.sorting")

local skipping = {}

local MOST_OVER, MOST_AHEAD = 2000, 500

-- Whether this many rows that are over must be left out one by one, and can be.
function skipping.applies(count)
  return count <= MOST_OVER and not pcall(partition.scratch)
end

-- Like lifetimes.living, for the matches of `filter`. Nil if this way does not apply.
function skipping.living(set, spans, filter)
  local lists, count = {}, 0
  for _, span in ipairs(spans) do
    count = count + span.count
  end
  if not skipping.applies(count) then
    return nil
  end
  for i, span in ipairs(spans) do
    lists[i] = rowset.of(order.rows(span.index, span.from, span.to))
  end
  local over = rowset.rows(algebra.unite(lists))
  if rowset.is_listed(set) and not set.index then
    return rowset.of(algebra.pick(rowset.rows(set), rowset.of(over), 0))
  end
  over = set.index and require("query.filter.test").sift(over, filter) or algebra.pick(over, set, 1)
  return { count = rowset.count(set) - #over, whole = set, over = over }
end

-- How many of the rows that are over are among the first `count` of the whole set.
local function over_among_first(set, sorts, count)
  if count == 0 or count >= set.whole.count or not set.over[1] then
    return count == 0 and 0 or #set.over
  end
  local following = paging.window(set.whole, sorts, nil, count, 1)[1]
  local rows, sorted = algebra.unite({ rowset.of(set.over), rowset.of({ following }) }).rows, {}
  sorting.window(rows, sorts, 1, 0, #rows, sorted)
  for place, row in ipairs(sorted) do
    if row == following then
      return place - 1
    end
  end
end

-- Like paging.window, for a set from skipping.living.
function skipping.window(set, sorts, anchor, skip, wanted)
  local _, before = paging.window(set.whole, sorts, anchor, 0, 0)
  before = before - over_among_first(set, sorts, before)
  local at, found, is_over = math.max(before + skip, 0), {}, script.as_set(set.over)
  wanted = math.min(wanted + math.min(before + skip, 0), set.count - at)
  local to_pass, size = wanted > 0 and over_among_first(set, sorts, at), wanted
  while #found < wanted and at < set.whole.count do
    for _, row in ipairs((paging.window(set.whole, sorts, nil, at, size))) do
      if not is_over[row] and to_pass > 0 then
        to_pass = to_pass - 1
      elseif not is_over[row] and #found < wanted then
        found[#found + 1] = row
      end
    end
    at, size = at + size, math.min(2 * size, MOST_AHEAD)
  end
  return found, before
end

return skipping
