-- Counts the matches by jumping from one value of an ordered index to the next (see indexes/kind.py).

local entries = require("rows.entries")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local spans = require("indexes.order.spans")

local count = {}

local SAMPLES = 8

-- The two ranks between which all matches lie, and whether every row between them matches.
local function bounds(matches, index)
  local span = spans.bounds(matches, index)
  return span and span.from or 0, span and span.to or index.count, matches.is_everything or span == matches
end

local function key_at(index, rank)
  local row = order.rows(index, rank, rank + 1)[1]
  return entries.part(entries.get(row), row, index.position)
end

-- Estimates the number of distinct values from the lengths of a few runs of equal ones.
function count.estimate_us(matches, position, most_us)
  if most_us < partition.leaf_size then -- the estimate alone would use too much of that time
    return math.huge
  end
  local index, us = order.open(position), 0
  local from, to, do_all_match = bounds(matches, index)
  for sample = 1, to > from and SAMPLES or 0 do
    local key = key_at(index, from + math.floor((to - from) * (sample - 0.5) / SAMPLES))
    local run = order.rank(index, key .. keys.PAST) - order.rank(index, key)
    local value_us = 25 + (do_all_match and 0 or math.min(run, 100 + 50 * partition.pass_us()))
    us = us + (to - from) / SAMPLES / run * value_us
    if us > most_us then
      break
    end
  end
  return us
end

function count.by_value(matches, position)
  local index, counts = order.open(position), {}
  local from, to = bounds(matches, index)
  if not matches.is_everything then
    rowset.key(matches) -- makes a bitmap, so that a list is not scanned for each value
  end
  while from < to do
    if not script.has_time() then
      return nil
    end
    local key = key_at(index, from)
    local found = rowset.count(spans.clip(matches, index, key, key .. keys.PAST))
    counts[key], from = found > 0 and found or nil, order.rank(index, key .. keys.PAST)
    script.spend(10)
  end
  return counts
end

return count
