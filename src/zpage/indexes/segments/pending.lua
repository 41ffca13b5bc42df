-- The rows of a segmented index that are in no segment yet (see manifest.lua).
--
--   pending   their bitmap
--   recent    while they are few: each one's sort key, then its row in decimal and a space. One search of that is far
--             quicker than reading their entries.
--
-- The manifest has these fields for them:
--   pending, pending_bytes   their count, and the bytes of their text or more
--   pending_version          what last changed them: the revision before that write (see rows/log.lua), or the name of
--                            the segment that took some
--   recent_bytes, has_left   the size of `recent` if it exists, and whether it has texts that are no longer pending

local partition = require("rows.partition")

local pending = {}

local RECENT_BYTES = 48000

function pending.recent_key(index)
  return index.base .. "recent"
end

local function forget_recent(index)
  if index.state.recent_bytes then
    redis.call("DEL", pending.recent_key(index))
    index.state.recent_bytes = nil
  end
end

function pending.record(key, row)
  return key .. string.format("%d ", row)
end

-- `keys` are the sort keys of the rows' texts.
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
    redis.call("APPEND", pending.recent_key(index), texts)
    state.recent_bytes = recent_bytes + #texts
  else
    forget_recent(index)
  end
  bitmap.write(state.pending > 0 and index.pending_key or bitmap.widen(index.pending_key), rows, "1")
  state.pending, state.pending_bytes = state.pending + #rows, state.pending_bytes + bytes
  state.pending_version = partition.state.revision
  state.has_left = state.pending > #rows and state.has_left or nil
end

-- Accounts for rows that have been cleared in the bitmap.
function pending.subtract(index, count, bytes)
  local state = index.state
  state.pending, state.has_left = state.pending - count, state.has_left or count > 0 or nil
  state.pending_bytes = state.pending > 0 and math.max(state.pending_bytes - bytes, 0) or 0
  state.pending_version = count > 0 and partition.state.revision or state.pending_version
  if state.pending == 0 then
    redis.call("DEL", index.pending_key)
    forget_recent(index)
  end
end

-- The value of `recent`, or nil if there is none.
function pending.recent(index)
  local recent = index.state.recent_bytes and (redis.call("GET", pending.recent_key(index)) or "")
  partition.assert(not recent or #recent == index.state.recent_bytes, pending.recent_key(index))
  return recent
end

return pending
