#!lua flags=allow-oom
-- One step of counting the matches by the value of a field, which is what facets, sums and averages need.
--
-- Keys and arguments: see index/partition.lua.
--   filter     see index/filter.lua
--   position   the field's index
--   cursor     what the last step returned, or false
--   oldest, swept   see index/lifetimes.lua
--
-- Result: {cursor or false, whether a key can come again with its whole count, MessagePack of {key = count}}.
-- Failures: {"too_long"}, {"evicted", count}.

local bitmap = require("index.bitmap")
local entries = require("index.entries")
local filter = require("index.filter")
local keys = require("index.keys")
local lifetimes = require("index.lifetimes")
local order = require("index.order")
local partition = require("index.partition")
local postings = require("index.postings")
local rows = require("index.rows")
local script = require("index.script")

local position = partition.request.position

local ROW_US = 2
local SAMPLES = 8

-- Each way fills `counts`, and returns where to go on from, or nil at the end.
local ways = {}

-- Reads each match's entry: best for few matches, or for values that are mostly distinct.
function ways.entries(matches, counts, from)
  local slots
  if not from and rows.is_listed(matches) and matches.count <= 4000 then
    slots = rows.slots(matches)
  else
    slots, from = bitmap.slots(rows.key(matches), from or 0, 3000)
  end
  local loaded = entries.load(slots)
  for _, slot in ipairs(slots) do
    local part = entries.part(loaded[slot], slot, position)
    if type(part) == "table" then
      for _, key in ipairs(part) do
        counts[key] = (counts[key] or 0) + 1
      end
    elseif part then
      counts[part] = (counts[part] or 0) + 1
    end
  end
  return from
end

-- Intersects the matches with each posting.
function ways.postings(matches, counts, at)
  local index = postings.open(position)
  local cursor, terms = unpack(at or { "0", {} })
  local is_started = at ~= nil
  if not matches.is_everything then
    rows.key(matches)
  end
  while script.has_time() do
    local term = table.remove(terms)
    if term then
      local count = rows.count(rows.intersect({ matches, postings.sets(position, { term })[1] }))
      counts[term] = term ~= postings.NONE and count > 0 and count or nil
    elseif is_started and cursor == "0" then
      return nil
    else
      local found
      cursor, found = unpack(redis.call("HSCAN", index.heads, cursor, "COUNT", "100"))
      is_started = true
      for i = 1, #found, 2 do
        terms[#terms + 1] = found[i]
      end
      script.spend(10 + #found)
    end
  end
  return { cursor, terms }
end

local function key_at(index, rank)
  local slot = order.slots(index, rank, rank + 1)[1]
  return entries.part(entries.get(slot), slot, position)
end

-- Jumps from one value of an ordered index to the next.
function ways.order(matches, counts, low)
  local index = order.open(position)
  if not matches.is_everything then
    rows.key(matches)
  end
  while script.has_time() do
    local rank = order.rank(index, low or "")
    if rank == index.count then
      return nil
    end
    local key = key_at(index, rank)
    low = key .. keys.PAST
    local count = rows.count(order.clip(matches, index, key, low))
    counts[key] = count > 0 and count or nil
    script.spend(10)
  end
  return low
end

local function cost_of_order(matches)
  local index, us = order.open(position), 0
  for sample = 1, index.count > 0 and SAMPLES or 0 do
    local key = key_at(index, math.floor(index.count * (sample - 0.5) / SAMPLES))
    local run = order.rank(index, key .. keys.PAST) - order.rank(index, key)
    local value_us = 25 + (matches.is_everything and 0 or math.min(run, 100 + 50 * bitmap.pass_us()))
    us = us + index.count / SAMPLES / run * value_us
  end
  return us
end

local function cost_of_postings(matches)
  local terms = partition.state.sizes[position]
  return 4 * terms + (matches.is_everything and 0 or math.min(6 * bitmap.pass_us() * terms, partition.state.rows))
end

local function cheapest_way(matches)
  local by_entries = ROW_US * rows.count(matches)
  if partition.kinds[position] == "order" then
    return by_entries > 200 and cost_of_order(matches) < by_entries and "order" or "entries"
  end
  return cost_of_postings(matches) < by_entries and "postings" or "entries"
end

return partition.read(function(request)
  local matches = lifetimes.living(filter.rows(request.filter))
  if rows.count(matches) == 0 then
    return { false, false, cmsgpack.pack({}) }
  end
  local way, at
  if request.cursor then
    way, at = cmsgpack.unpack(request.cursor)
  end
  way = way or cheapest_way(matches)
  script.allot(0.8)
  local counts = {}
  at = ways[way](matches, counts, at)
  return { at and cmsgpack.pack(way, at) or false, way == "postings", cmsgpack.pack(counts) }
end)
