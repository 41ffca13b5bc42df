-- The manifest of a segmented index: which segments it has, and which rows are pending.
--
-- A write only marks its row as pending, and queries test pending rows on their text. Once there are enough, a client
-- inverts them into a segment, which never changes afterwards (see upkeep.py). Each row with a text is either pending
-- or live in exactly one segment.
--
--   manifest    MessagePack, with the fields below
--   NAME:rows   a bitmap of the rows that are live in a segment or a draft
--   pending     a bitmap of the pending rows
--   recent      while those are few: each one's sort key, then its row in decimal and a space. One search of that is
--               far quicker than reading their entries.
--
-- The manifest has these fields:
--   segments                 those that queries read
--   drafts                   those that are being made, by a flush or by merging `sources`
--   garbage                  those whose keys are yet to be deleted
--   pending, pending_bytes   the count of the pending rows, and the bytes of their text or more
--   pending_version          what last changed them: the revision before that write (see rows/log.lua), or the name of
--                            the segment that took some
--   recent_bytes, has_left   the size of `recent` if it exists, and whether it has texts that are no longer pending
--   loaded, has_work         how many rows a load has flushed so far, and whether a merge is wanted
--   lock                     see lock.lua
--
-- A segment has these fields:
--   name, made_by            drawn by the client that began it, and by the one that finished it
--   initial, live            how many rows it had at first, and has now
--   first, span              the rows that it covers
--   buckets, bitmaps, size   how many buckets, bitmaps and bytes it has (see buckets.py)
--   is_sparse, rewrite_ms    whether it is worth rewriting, and when it will be (see upkeep.lua)
-- A draft is stored in `parts`, of which some are `done`.

local partition = require("rows.partition")

local manifest = {}
manifest.__index = manifest

local BYTES_PER_ROW = 512 -- searching this much text takes as long as fetching a row
local MOST_TEXTS, MOST_TEXT_BYTES = 1200, 400000
local ENTRIES_AT_ONCE = 100 -- so that few are read for nothing when the texts are long

local opened = {}

function manifest.open(position)
  if not opened[position] then
    local base = partition.index_base(position)
    local index = { position = position, base = base, key = base .. "manifest", pending_key = base .. "pending" }
    index.source = partition.sources and partition.sources[position] or position -- whose part holds the text
    if partition.state.sizes[position] > 0 then
      index.state = cmsgpack.unpack(redis.call("GET", index.key) or partition.damaged(index.key))
    else
      index.state = { pending = 0, pending_bytes = 0, loaded = 0, segments = {}, drafts = {}, garbage = {} }
    end
    opened[position] = setmetatable(index, manifest)
  end
  return opened[position]
end

-- An index with no text has no keys. The caller saves the partition's state, which tells that from a lost manifest.
function manifest:save()
  local state = self.state
  local exists = state.pending > 0 or state.segments[1] or state.drafts[1] or state.garbage[1]
  partition.state.sizes[self.position] = exists and 1 or 0
  if exists then
    redis.call("SET", self.key, cmsgpack.pack(state))
  else
    redis.call("DEL", self.key)
  end
end

function manifest:rows_key(segment)
  return self.base .. segment.name .. ":rows"
end

function manifest:terms_key(segment)
  return self.base .. segment.name .. ":terms"
end

function manifest:bitmap_key(segment, number)
  return self.base .. segment.name .. string.format(":%d", number)
end

-- The bitmaps that writers change. They are as wide as the partition's others.
function manifest:row_keys()
  local keys = { self.state.pending > 0 and self.pending_key or nil }
  for _, list in ipairs({ self.state.segments, self.state.drafts }) do
    for _, segment in ipairs(list) do
      keys[#keys + 1] = segment.live > 0 and self:rows_key(segment) or nil
    end
  end
  return keys
end

-- The stretch of a segment's bitmap of live rows that it covers.
function manifest:live_rows(segment)
  partition.expect(self:rows_key(segment))
  return redis.call("GETRANGE", self:rows_key(segment), segment.first / 8, (segment.first + segment.span) / 8 - 1)
end

function manifest:expect()
  local keys = self:row_keys()
  if keys[1] then
    partition.expect(unpack(keys))
  end
end

-- Returns {some rows of a bitmap from `start` on, their texts' sort keys, where to go on or false}.
-- A row with no text is damage, unless the caller `skips_blanks`.
function manifest:texts(key, start, skips_blanks)
  local entries, source = require("rows.entries"), self.source
  local rows, following = require("rows.bitmap").rows(key, start, MOST_TEXTS)
  local taken, texts, bytes, packed = {}, {}, 0, nil
  for i, row in ipairs(rows) do
    if bytes >= MOST_TEXT_BYTES then
      return { taken, texts, row }
    end
    local place = (i - 1) % ENTRIES_AT_ONCE + 1
    packed = place > 1 and packed or entries.packed({ unpack(rows, i, math.min(i + ENTRIES_AT_ONCE - 1, #rows)) })
    local text = entries.packed_part(packed[place], row, source)
    partition.assert(text or skips_blanks, key)
    if text then
      local count = #taken + 1
      taken[count], texts[count], bytes = row, text, bytes + #text
    end
  end
  return { taken, texts, following or false }
end

-- Returns the value of `recent`, or nil if there is none.
function manifest:recent()
  local recent = self.state.recent_bytes and (redis.call("GET", self.base .. "recent") or "")
  partition.assert(not recent or #recent == self.state.recent_bytes, self.base .. "recent")
  return recent
end

function manifest.recent_item(key, row)
  return key .. string.format("%d ", row)
end

function manifest:forget_recent()
  if self.state.recent_bytes then
    redis.call("DEL", self.base .. "recent")
    self.state.recent_bytes = nil
  end
end

-- Accounts for rows that have been cleared in the bitmap of pending rows.
function manifest:subtract_pending(count, bytes)
  local state = self.state
  state.pending, state.has_left = state.pending - count, state.has_left or count > 0 or nil
  state.pending_bytes = state.pending > 0 and math.max(state.pending_bytes - bytes, 0) or 0
  state.pending_version = count > 0 and partition.state.revision or state.pending_version
  if state.pending == 0 then
    redis.call("DEL", self.pending_key)
    self:forget_recent()
  end
end

-- What testing the pending rows costs a query, in rows.
function manifest:pending_cost()
  return self.state.pending + self.state.pending_bytes / BYTES_PER_ROW
end

function manifest:is_flush_due()
  return self:pending_cost() >= partition.leaf_size / 4
end

-- The segment of this name in one of the lists, and its place there.
function manifest.find(list, name)
  for place, segment in ipairs(list) do
    if segment.name == name then
      return segment, place
    end
  end
end

function manifest:discard(list, place)
  local segment = table.remove(list, place)
  table.insert(self.state.garbage, { name = segment.name, bitmaps = segment.bitmaps })
end

-- The manifest as reading.py reads it.
function manifest:packed()
  self.state.is_flush_due = self:is_flush_due()
  local packed = cmsgpack.pack(self.state)
  self.state.is_flush_due = nil
  return packed
end

return manifest
