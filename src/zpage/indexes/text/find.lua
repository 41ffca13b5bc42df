-- Finds the rows for a text index's plan nodes (see __init__.py).

local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")
local segment = require("indexes.text.segment")

local find = {}

local TEST_US = 2 -- for one row

-- The rows whose text in `recent` holds the needle (see segments/pending.lua).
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
  local recent = require("indexes.segments.pending").recent(index)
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
  local postings, is_exact = segment.postings(index, stored, node.ids), node.is_exact
  local words = postings and node.spelling and postings[1].words .. " "
  if words and not string.find(words, " " .. node.spelling .. " ", 1, true) then
    postings, is_exact = string.find(words, " " .. node.spelling .. "? ", 1, true) and postings, false
  end
  return postings and segment.rows(index, stored, postings), is_exact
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
