-- The rows of a text index that are in no segment yet (see manifest.lua).
--
--   pending   their bitmap
--   recent    while they are few: each one's sort key, then its row in decimal and a space. One search of that is far
--             quicker than reading their entries.
--
-- The manifest has pending (their count), pending_bytes (of their text, or more), recent_bytes (if there is such a
-- key) and has_left (whether it also holds texts that are pending no more).

local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local pending = {}

local TEST_US = 2 -- for one row
local RECENT_BYTES = 48000

local function recent_key(index)
  return index.base .. "recent"
end

local function forget_recent(index)
  if index.state.recent_bytes then
    redis.call("DEL", recent_key(index))
    index.state.recent_bytes = nil
  end
end

function pending.record(key, row)
  return key .. string.format("%d ", row)
end

-- `keys` are the sort keys of the rows' folded texts.
function pending.add(index, rows, keys)
  local bitmap, state, bytes = require("rows.bitmap"), index.state, 0
  for i = 1, #keys do
    bytes = bytes + #keys[i]
  end
  local recent_bytes = state.pending == 0 and 0 or state.recent_bytes
  if recent_bytes and recent_bytes + bytes < RECENT_BYTES and state.pending + #rows <= partition.leaf_size / 2 then
    local texts = {}
    for i = 1, #rows do
      texts[i] = pending.record(keys[i], rows[i])
    end
    texts = table.concat(texts)
    redis.call("APPEND", recent_key(index), texts)
    state.recent_bytes = recent_bytes + #texts
  else
    forget_recent(index)
  end
  bitmap.write(state.pending > 0 and index.pending_key or bitmap.widen(index.pending_key), rows, "1")
  state.pending, state.pending_bytes = state.pending + #rows, state.pending_bytes + bytes
  state.has_left = state.pending > #rows and state.has_left or nil
end

-- Accounts for rows that have been cleared in the bitmap.
function pending.subtract(index, count, bytes)
  local state = index.state
  state.pending, state.has_left = state.pending - count, state.has_left or count > 0 or nil
  state.pending_bytes = state.pending > 0 and math.max(state.pending_bytes - bytes, 0) or 0
  if state.pending == 0 then
    redis.call("DEL", index.pending_key)
    forget_recent(index)
  end
end

-- The value of `recent`, or nil if there is none.
function pending.recent(index)
  local recent = index.state.recent_bytes and (redis.call("GET", recent_key(index)) or "")
  partition.assert(not recent or #recent == index.state.recent_bytes, recent_key(index))
  return recent
end

-- The rows whose text in `recent` holds the needle.
local function search(recent, needle)
  local find, rows, start = string.find, {}, 1
  local at = find(recent, needle, 1, true)
  while at do
    local ending = find(recent, "\0", start, true)
    local space = find(recent, " ", ending, true)
    if at < ending then
      rows[#rows + 1] = string.sub(recent, ending + 1, space - 1) + 0
    end
    start = space + 1
    at = at < start and find(recent, needle, start, true) or at >= start and at
  end
  return rows
end

-- The pending rows that may match a node, and whether they all do.
function pending.find(index, node)
  partition.expect(index.pending_key)
  local set, recent = { key = index.pending_key, count = index.state.pending }, pending.recent(index)
  local rows = recent and search(recent, node.needle)
  script.spend(recent and set.count / 4 + #recent / 400 or 0)
  if rows and not index.state.has_left and (node.op == "contains" or not rows[1]) then
    return rowset.of(rows), true
  elseif rows then
    local distinct = {}
    for row in pairs(script.as_set(rows)) do
      distinct[#distinct + 1] = row
    end
    set = rowset.of(require("rows.algebra").pick(distinct, set, 1))
  elseif not script.has_time(2 * TEST_US * index:backlog()) then
    return set, false
  end
  local test = require("indexes.text.test")[node.op]
  return rowset.of((require("rows.sift")(rowset.rows(set), test, node))), true
end

return pending
