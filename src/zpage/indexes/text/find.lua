-- Finds the rows for a text index's plan nodes (see __init__.py), in each segment and among the pending rows.
--
-- segments/buckets.py has the format of a segment, whose postings still have the rows that are no longer live in it.

local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local byte = string.byte

local find = {}

local TEST_US = 2 -- for one row
local MOST_TERMS, FEW_CANDIDATES = 8, 8
local ROWS_PER_CHECK = 24 -- checking one row's text takes as long as reading this many rows of a list
local BYTES_AT_ONCE = 4000 -- a call returns fewer than 8,000 values

-- A term's posting, or nil: {count, and one of list, field and bitmap}. A short list's size stands in for its count.
local function look_up(bucket, id)
  local ids, sizes, lists, stubs, words = unpack(cmsgpack.unpack(bucket))
  local at = 0
  repeat
    at = string.find(ids, id, at + 1, true)
  until not at or at % 8 == 1
  if not at then
    return nil
  end
  local place, offset, stub = (at + 7) / 8, 0, 0
  for from = 1, place - 1, BYTES_AT_ONCE do
    local earlier = { byte(sizes, from, math.min(place - 1, from + BYTES_AT_ONCE - 1)) }
    for i = 1, #earlier do
      offset, stub = offset + earlier[i], earlier[i] == 0 and stub + 8 or stub
    end
  end
  local size = byte(sizes, place)
  if size > 0 then
    return { count = size, list = string.sub(lists, offset + 1, offset + size), words = words }
  end
  local count, number = struct.unpack("<I4I4", stubs, stub + 1)
  return { count = count, bitmap = number > 0 and number, field = ":" .. id, words = words }
end

-- Returns the terms' postings, or just one if it is rare enough by itself, or nil if the segment lacks a term.
-- It moves the rarest id to the front, since that is likely to end the next segment's search.
local function postings_of(index, stored, ids)
  local key, found, least = index:terms_key(stored), {}, math.huge
  for i = 1, #ids do
    local field = string.format("%d", struct.unpack(">I4", ids[i]) * stored.buckets / 2 ^ 32)
    local posting = look_up(redis.call("HGET", key, field) or partition.damaged(key), ids[i])
    script.spend(5)
    if not posting or posting.count < least then
      ids[1], ids[i], least = ids[i], ids[1], posting and posting.count
    end
    if not posting or posting.count <= FEW_CANDIDATES then
      return posting and { posting }
    end
    found[i] = posting
  end
  return found
end

-- A posting's rows. With `among`, which is in order too, only those that are also there.
local function rows_of(index, stored, posting, among)
  local key = index:terms_key(stored)
  local list = posting.list or redis.call("HGET", key, posting.field) or partition.damaged(key)
  local rows, count, row, gap = {}, 0, stored.first - 1, 0
  local place, wanted = 1, among and among[1] or -1
  for from = 1, #list, BYTES_AT_ONCE do
    local groups = { byte(list, from, from + BYTES_AT_ONCE - 1) }
    for i = 1, #groups do
      local group = groups[i]
      if group >= 128 then
        gap = (gap + group - 128) * 128
      else
        row, gap = row + gap + group, 0
        if row >= wanted then
          while among and wanted < row do
            place = place + 1
            wanted = among[place] or math.huge
          end
          if not among or wanted == row then
            count = count + 1
            rows[count] = row
          end
        end
      end
    end
  end
  script.spend(0.06 * #list)
  return rows
end

-- The rows that are in all these bitmaps, as a set of the partition's width.
local function dense_rows(index, stored, postings)
  local bitmap, keys = require("rows.bitmap"), {}
  for i, posting in ipairs(postings) do
    keys[i] = index:bitmap_key(stored, posting.bitmap)
  end
  partition.expect(unpack(keys))
  local key = keys[2] and bitmap.combine("AND", keys) or keys[1]
  if stored.first > 0 then
    local stretch = redis.call("GET", key)
    key = bitmap.blank()
    redis.call("SETRANGE", key, stored.first / 8, stretch)
    script.spend(#stretch / 500)
  elseif stored.span < 8 * partition.state.width then
    key = bitmap.widen(keys[2] and key or bitmap.copy(key))
  end
  return { key = key, count = not keys[2] and postings[1].count or nil }
end

local function by_count(left, right)
  return left.count < right.count
end

-- Returns the live rows that are in all the postings, and perhaps some more. It intersects them from the rarest on,
-- and skips a posting if reading it would cost more than checking the candidates' texts.
local function rows_with(index, stored, postings)
  table.sort(postings, by_count)
  local rows, dense = nil, {}
  for i = 1, math.min(#postings, MOST_TERMS) do
    local posting = postings[i]
    if rows and #rows <= FEW_CANDIDATES then
      break
    elseif posting.bitmap then
      dense[#dense + 1] = posting
    elseif not rows or posting.count < ROWS_PER_CHECK * #rows then
      rows = rows_of(index, stored, posting, rows)
    end
  end
  local sets = { rows and rowset.of(rows) }
  sets[#sets + 1] = dense[1] and dense_rows(index, stored, dense)
  if stored.live < stored.initial then
    partition.expect(index:rows_key(stored))
    sets[#sets + 1] = { key = index:rows_key(stored) }
  end
  return sets[2] and require("rows.algebra").intersect(sets) or sets[1]
end

-- The rows whose text in `recent` holds the needle (see segments/manifest.lua).
local function search_recent(recent, needle)
  local rows, start = {}, 1
  local at = string.find(recent, needle, 1, true)
  while at do
    local ending = string.find(recent, "\0", start, true)
    local space = string.find(recent, " ", ending, true)
    if at < ending then
      rows[#rows + 1] = string.sub(recent, ending + 1, space - 1) + 0
    end
    start = space + 1
    at = at < start and string.find(recent, needle, start, true) or at >= start and at
  end
  return rows
end

-- The pending rows that may match a node, and whether they all do.
local function search_pending(index, node)
  partition.expect(index.pending_key)
  local set = { key = index.pending_key, count = index.state.pending }
  local recent = index:recent()
  local rows = recent and search_recent(recent, node.needle)
  script.spend(recent and set.count / 4 + #recent / 400 or 0)
  if rows and not index.state.has_left and (node.op == "contains" or not rows[1]) then
    return rowset.of(rows), true
  elseif rows then
    local distinct = {}
    for row in pairs(script.as_set(rows)) do
      distinct[#distinct + 1] = row
    end
    set = rowset.of(require("rows.algebra").pick(distinct, set, 1))
  elseif not script.has_time(2 * TEST_US * index:pending_cost()) then
    return set, false
  end
  local test = require("indexes.text.test")[node.op]
  return rowset.of((require("rows.entries").sift(rowset.rows(set), test, node))), true
end

-- A segment's rows or nil, and whether they are all matches.
local function search_segment(index, stored, node)
  local postings, is_exact = postings_of(index, stored, node.ids), node.is_exact
  local words = postings and node.spelling and postings[1].words .. " "
  if words and not string.find(words, " " .. node.spelling .. " ", 1, true) then
    postings, is_exact = string.find(words, " " .. node.spelling .. "? ", 1, true) and postings, false
  end
  return postings and rows_with(index, stored, postings), is_exact
end

local function search(node)
  local index = manifest.open(node.position)
  local listed, sets, count, is_exact = nil, {}, 0, true

  -- No row is in two of the sets, so lists can be joined and counts added.
  local function add(set, is_set_exact)
    if not set or set.count == 0 then
      return
    elseif rowset.is_listed(set) then
      listed = listed and script.extend(listed, set.rows) or set.rows
    else
      sets[#sets + 1] = set
    end
    count, is_exact = count and set.count and count + set.count, is_exact and is_set_exact
  end

  for _, stored in ipairs(index.state.segments) do
    add(search_segment(index, stored, node))
  end
  if index.state.pending > 0 then
    add(search_pending(index, node))
  end
  local set = rowset.of(listed or {})
  if sets[2] or (sets[1] and listed) then
    local bitmap, keys = require("rows.bitmap"), {}
    for i = 1, #sets do
      keys[i] = sets[i].key
    end
    keys[#keys + 1] = listed and bitmap.of(listed)
    set = { key = bitmap.combine("OR", keys), count = count }
  elseif sets[1] then
    set = sets[1]
  end
  return set, not is_exact and node or nil
end

find.contains, find.word = search, search

function find.same(node)
  return require("indexes.order.find").among({ position = node.source, keys = { node.needle } }), node
end

return find
