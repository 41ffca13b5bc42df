-- Writes to a segmented index (see manifest.lua): a changed row leaves its segment, and is pending if it has a text.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")

local write = {}

local SPARSE = 0.75 -- a segment is rewritten when no more than this share of its rows is live
local RECENT_BYTES = 48000

function write.expect(position)
  manifest.open(position):expect()
end

function write.widen(position)
  for _, key in ipairs(manifest.open(position):row_keys()) do
    bitmap.widen(key)
  end
end

-- Takes the rows out of a bitmap, and returns how many were in it. It reads first, to keep the others out of the AOF.
local function remove(key, rows)
  local found = require("rows.algebra").pick(rows, { key = key }, 1)
  bitmap.write(key, found, "0")
  return #found
end

local function leave_segments(index, list, rows)
  for place = #list, 1, -1 do
    local segment = list[place]
    segment.live = segment.live - remove(index:rows_key(segment), rows)
    if segment.live == 0 then
      index:discard(list, place)
      index.state.lock = list ~= index.state.drafts and index.state.lock or nil -- frees the lock for the clean-up
    elseif segment.live <= SPARSE * segment.initial then
      segment.is_sparse, index.state.has_work = true, true
    end
  end
end

-- `keys` are the sort keys of the rows' texts.
local function add_pending(index, rows, keys)
  local state, bytes = index.state, 0
  for i = 1, #keys do
    bytes = bytes + #keys[i]
  end
  local recent_bytes = state.pending == 0 and 0 or state.recent_bytes
  if recent_bytes and recent_bytes + bytes < RECENT_BYTES and state.pending + #rows <= partition.leaf_size / 2 then
    local texts = {}
    for i = 1, #rows do
      texts[i] = manifest.recent_item(keys[i], rows[i])
    end
    texts = table.concat(texts)
    redis.call("APPEND", index.base .. "recent", texts)
    state.recent_bytes = recent_bytes + #texts
  else
    index:forget_recent()
  end
  bitmap.write(state.pending > 0 and index.pending_key or bitmap.widen(index.pending_key), rows, "1")
  state.pending, state.pending_bytes = state.pending + #rows, state.pending_bytes + bytes
  state.pending_version = partition.state.revision
  state.has_left = state.pending > #rows and state.has_left or nil
end

function write.write(position, changes)
  local index, leaving, arriving, keys = manifest.open(position), {}, {}, {}
  local state = index.state
  for i, row in ipairs(changes.rows) do
    leaving[#leaving + 1] = changes.before[i] and row or nil
    if changes.after[i] then
      arriving[#arriving + 1], keys[#keys + 1] = row, entries.part(changes.new[i], row, index.source)
    end
  end
  if not (leaving[1] or arriving[1]) then
    return
  end
  if leaving[1] then
    leave_segments(index, state.segments, leaving)
    leave_segments(index, state.drafts, leaving)
    if state.pending > 0 then
      index:subtract_pending(remove(index.pending_key, leaving), 0)
    end
  end
  if arriving[1] then
    add_pending(index, arriving, keys)
  end
  index:save()
  local is_due = index:is_flush_due() or state.has_work or state.garbage[1]
  is_due = is_due and partition.state.sizes[position] > 0 and not require("indexes.segments.lock").is_held(index)
  partition.due[position] = is_due and { state.pending, state.pending_bytes, #changes.rows } or nil
end

return write
