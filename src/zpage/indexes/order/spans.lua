-- The rows between two ranks of an ordered index, as a set (see rows/rowset.lua).

local order = require("indexes.order.members")
local partition = require("rows.partition")

local spans = {}

local function list_span(span)
  return order.rows(span.index, span.from, span.to)
end

local function span_bitmap(span)
  return require("indexes.order.slices").between(span.index, span.from, span.to)
end

-- The set of rows between two ranks. It remembers them, so a page of it is a single ZRANGE.
function spans.of(index, from, to)
  to = math.max(from, to)
  local is_short = to - from <= 2 * require("rows.rowset").few()
  local list, to_bitmap = is_short and list_span or nil, not is_short and span_bitmap or nil
  local count, us = to - from, 50 + 30 * partition.pass_us()
  return { index = index, from = from, to = to, count = count, list = list, to_bitmap = to_bitmap, bitmap_us = us }
end

-- A span of the index that is known to hold all the set's rows, or nil.
function spans.bounds(set, index)
  return set.index == index and set or set.spans and set.spans[index]
end

-- Those of the set's rows whose member is at least `low` and, unless `high` is false, below it.
function spans.clip(set, index, low, high)
  local bounds = spans.bounds(set, index)
  local from = math.max(order.rank(index, low), bounds and bounds.from or 0)
  local to = math.min(high and order.rank(index, high) or index.count, bounds and bounds.to or index.count)
  if set.index == index or set.is_everything then
    return spans.of(index, from, to)
  elseif to - from == (bounds and bounds.count or partition.state.rows) then
    return set
  end
  local span = spans.of(index, from, to)
  if bounds and span.to_bitmap then -- an end need not be cut if the set has no rows beyond it
    from, to = from > bounds.from and from or 0, to < bounds.to and to or index.count
  end
  local clipped = require("rows.algebra").intersect({ set, spans.of(index, from, to) })
  clipped.spans = clipped == set and set.spans or { [index] = span }
  return clipped
end

return spans
