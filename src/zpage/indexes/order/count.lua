-- An ordered index's ways of counting the matches by value (see query/columns/ways.lua).

local algebra = require("rows.algebra")
local entries = require("rows.entries")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local byte, sub = string.byte, string.sub

local MEMBER_US, BIT_US, SAMPLES = 0.45, 0.2, 8
local LONGEST_IN_CELL = 16 -- about: a row with a longer key is read from its entry (see cells.lua)
local CHUNK = 4 * partition.leaf_size

local ways = {}

-- The two ranks between which all matches lie, and whether every row between them matches.
local function bounds(matches, index)
  local span = order.bounds(matches, index)
  return span and span.from or 0, span and span.to or index.count, matches.is_everything or span == matches
end

-- Reads the keys off an ordered index: best when many of its rows match.
function ways.members(matches, read, last, singles)
  local index, key_bytes = order.open(read.positions[1]), read.key_bytes
  local from, to, do_all_match = bounds(matches, index)
  from = math.max(from, last and order.rank(index, last .. "\0") or 0)
  local members = order.members(index, from, math.min(to, from + CHUNK))
  local count, size = #members, #singles
  last = from + count < to and members[count] or nil
  script.spend(MEMBER_US * count)
  if not do_all_match then
    members = algebra.among(matches, order.to_digits({ unpack(members) }), members)
  end
  for i = 1, #members do
    local member = members[i]
    local digits = key_bytes == 0 and byte(member) - 128
    singles[size + i] = sub(member, 1, digits and 1 + (digits < 0 and -digits or digits) or key_bytes)
  end
  return last
end

local function key_at(index, rank)
  local row = order.rows(index, rank, rank + 1)[1]
  return entries.part(entries.get(row), row, index.position)
end

-- Jumps from one value of an ordered index to the next: best for few values.
function ways.values(matches, read, low, _, counts)
  local index = order.open(read.positions[1])
  local from, to = bounds(matches, index)
  from = math.max(from, order.rank(index, low or ""))
  if from >= to then
    return nil
  end
  if not matches.is_everything then
    rowset.key(matches) -- makes a bitmap, so that a list is not scanned for each value
  end
  local key = key_at(index, from)
  local count = rowset.count(order.clip(matches, index, key, key .. keys.PAST))
  counts[key] = count > 0 and count or nil
  script.spend(10)
  return key .. keys.PAST
end

local function estimate(matches, read, costs)
  if costs.entries <= partition.leaf_size then
    return
  end
  local index = order.open(read.positions[1])
  local from, to, do_all_match = bounds(matches, index)
  costs.members = read.key_bytes and (to - from) * (do_all_match and MEMBER_US or MEMBER_US + 2 * BIT_US)
  costs.values = 0
  for sample = 1, to > from and SAMPLES or 0 do
    local key = key_at(index, from + math.floor((to - from) * (sample - 0.5) / SAMPLES))
    local run = order.rank(index, key .. keys.PAST) - order.rank(index, key)
    local value_us = 25 + (do_all_match and 0 or math.min(run, 100 + 50 * partition.pass_us()))
    costs.values = costs.values + (to - from) / SAMPLES / run * value_us
    if costs.columns and #key > LONGEST_IN_CELL then
      costs.columns = costs.columns + costs.entries / SAMPLES
    end
  end
end

return { ways = ways, estimate = estimate }
