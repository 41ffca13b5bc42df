#!lua flags=allow-oom
-- One step of counting the matches by the value of a field, which is what facets, sums and averages need.
--
-- Keys and arguments: see index/partition.lua.
--   filter      see index/filter.lua
--   position    the field's index
--   key_bytes   optional: the length of all its sort keys, or 0 if they are whole numbers'
--   least       optional: a value with a lower count may be left out
--   cursor      what the last step returned, or false
--   oldest, swept   see index/lifetimes.lua
--
-- Result: {cursor or false, MessagePack of `singles`, MessagePack of `counts`}. `singles` lists a key once for
-- each match. `counts` maps a key to its whole count, and a later step may give the same key again.
-- Failures: {"too_long"}, {"evicted", count}.

local algebra = require("index.algebra")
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

local byte, sub = string.byte, string.sub

local request = partition.request
local position = request.position

local ENTRY_US, MEMBER_US, TERM_US, BIT_US = 1.3, 0.45, 1, 0.2
local SAMPLES = 8
local CHUNK = 4 * partition.leaf_size

local singles, counts = {}, {}

-- Each way adds a little to `singles` or `counts`, and returns where to go on from, or nil at the end.
local ways = {}

-- Those of the items whose slot is among the matches.
local function pick(matches, slots, items)
  rows.key(matches) -- so that a list of matches is not gone through each time
  return algebra.pick(slots, matches, 1, items)
end

-- Reads each match's entry, as far as the field's part: best for few matches.
function ways.entries(matches, from)
  local slots
  local has_lists = partition.kinds[position] == "tags"
  if not from and rows.is_listed(matches) and matches.count <= (has_lists and 1 or 4) * CHUNK then
    slots = rows.slots(matches)
    table.sort(slots) -- so that the next step can go on from one of them
  else
    slots, from = bitmap.slots(rows.key(matches), from or 0, CHUNK)
  end
  local stored, size, bytes = entries.packed(slots), #singles, 0
  for i = 1, #slots do
    local part = entries.packed_part(stored[i], slots[i], position)
    bytes = bytes + #stored[i]
    if type(part) == "table" or part and #part > entries.LONG_BYTES then
      local terms = postings.terms(part)
      size = #script.extend(singles, terms)
      script.spend(0.3 * #terms)
      if i < #slots and not script.has_time() then
        return slots[i + 1]
      end
    elseif part then
      size = size + 1
      singles[size] = part
    end
  end
  script.spend(bytes / 300)
  return from
end

-- The ranks of an ordered index outside which there is no match.
local function bounds(matches, index)
  local span = order.bounds(matches, index)
  return span and span.from or 0, span and span.to or index.count, matches.is_everything or span == matches
end

-- Reads the keys off an ordered index: best when many of its rows match.
function ways.members(matches, last)
  local index, key_bytes = order.open(position), request.key_bytes
  local from, to, do_all_match = bounds(matches, index)
  from = math.max(from, last and order.rank(index, last .. "\0") or 0)
  local members = order.members(index, from, math.min(to, from + CHUNK))
  local count, size = #members, #singles
  last = from + count < to and members[count] or nil
  script.spend(MEMBER_US * count)
  if not do_all_match then
    members = pick(matches, order.to_digits({ unpack(members) }), members)
  end
  for i = 1, #members do
    local member = members[i]
    local digits = key_bytes == 0 and byte(member) - 128
    singles[size + i] = sub(member, 1, digits and 1 + (digits < 0 and -digits or digits) or key_bytes)
  end
  return last
end

local function key_at(index, rank)
  local slot = order.slots(index, rank, rank + 1)[1]
  return entries.part(entries.get(slot), slot, position)
end

-- Jumps from one value of an ordered index to the next: best for few values.
function ways.values(matches, low)
  local index = order.open(position)
  local from, to = bounds(matches, index)
  from = math.max(from, order.rank(index, low or ""))
  if from >= to then
    return nil
  end
  local key = key_at(index, from)
  local count = rows.count(order.clip(matches, index, key, key .. keys.PAST))
  counts[key] = count > 0 and count or nil
  script.spend(10)
  return key .. keys.PAST
end

local both

local function count_among(matches, posting)
  if rows.is_listed(posting) then
    return #pick(matches, rows.slots(posting))
  end
  both = bitmap.combine("AND", { rows.key(matches), rows.key(posting) }, both) -- one key, whose memory stays warm
  return bitmap.count(both)
end

-- Intersects the matches with each posting. It goes on from HSCAN's cursor and the terms that are left over.
function ways.postings(matches, at)
  local index, least = postings.open(position), request.least or 1
  local cursor, left = unpack(at or { "0", {} })
  local found = {}
  if left[1] then
    for i, head in ipairs(script.call("HMGET", index.heads, left)) do
      found[2 * i - 1], found[2 * i] = left[i], head
    end
  else
    cursor, found = unpack(redis.call("HSCAN", index.heads, cursor, "COUNT", partition.leaf_size))
  end
  script.spend(5 + TERM_US * #found / 2)
  left = {}
  for i = 1, #found, 2 do
    local term, head = found[i], found[i + 1]
    local count = head and term ~= entries.NO_TERM and postings.count(head) or 0
    if count >= least and not matches.is_everything then
      if i == 1 or script.has_time() then
        count = count_among(matches, postings.set(index, term, head))
      else
        left[#left + 1], count = term, 0
      end
    end
    counts[term] = count >= least and count or nil
  end
  return (cursor ~= "0" or left[1]) and { cursor, left } or nil
end

local function costs_on_order(matches, costs)
  local index = order.open(position)
  local from, to, do_all_match = bounds(matches, index)
  costs.members = request.key_bytes and (to - from) * (do_all_match and MEMBER_US or MEMBER_US + 2 * BIT_US)
  costs.values = 0
  for sample = 1, to > from and SAMPLES or 0 do
    local key = key_at(index, from + math.floor((to - from) * (sample - 0.5) / SAMPLES))
    local run = order.rank(index, key .. keys.PAST) - order.rank(index, key)
    local value_us = 25 + (do_all_match and 0 or math.min(run, 100 + 50 * partition.pass_us()))
    costs.values = costs.values + (to - from) / SAMPLES / run * value_us
  end
end

local function cost_of_postings(matches)
  local terms = partition.state.sizes[position]
  if matches.is_everything then
    return TERM_US * terms
  end
  return 3 * TERM_US * terms + math.min(6 * partition.pass_us() * terms, BIT_US * partition.state.rows)
end

local function cheapest_way(matches)
  local costs, best = { entries = ENTRY_US * rows.count(matches) }, "entries"
  if partition.state.tags_wait and partition.kinds[position] == "tags" then
    return best -- some postings are not written yet
  elseif partition.kinds[position] ~= "order" then
    costs.postings = cost_of_postings(matches)
  elseif costs.entries > partition.leaf_size then
    costs_on_order(matches, costs)
  end
  for way, us in pairs(costs) do
    best = us < costs[best] and way or best
  end
  return best
end

return partition.read(function()
  local matches, way, at = lifetimes.living(filter.rows(request.filter)), nil, nil
  if rows.count(matches) > 0 then
    if request.cursor then
      way, at = cmsgpack.unpack(request.cursor)
    end
    way = way or cheapest_way(matches)
    if way == "values" and not matches.is_everything then
      rows.key(matches) -- so that a list of matches is not gone through for each value
    end
    script.allot(0.8)
    repeat
      at = ways[way](matches, at)
    until not (at and script.has_time())
  end
  return { at and cmsgpack.pack(way, at) or false, cmsgpack.pack(singles), cmsgpack.pack(counts) }
end)
