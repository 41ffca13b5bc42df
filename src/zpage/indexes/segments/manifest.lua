-- The manifest of a segmented index: which segments it has, and how much is pending.
--
-- A write only marks its row as pending, and queries test pending rows on their text. Once there are enough, a client
-- inverts them into a segment, which never changes afterwards (see upkeep.py). Each row with a text is either pending
-- or live in exactly one segment.
--
--   manifest    MessagePack: the fields of pending.lua and lock.lua, loaded (rows that a load has flushed so
--               far), has_work (a merge is wanted), and three lists of segments:
--                 segments   those that queries read
--                 drafts     those that are being made, by a flush or by merging `sources`
--                 garbage    those whose keys are yet to be deleted
--   NAME:rows   a bitmap of the rows that are live in a segment or a draft
--
-- A segment has these fields:
--   name, made_by            drawn by the client that began it, and by the one that finished it
--   initial, live            how many rows it had at first, and has now
--   first, span              the rows that it covers
--   buckets, bitmaps, size   how many buckets, bitmaps and bytes it has (see buckets.py)
--   is_sparse, rewrite_ms    whether it is worth rewriting, and when it will be (see review.lua)
-- A draft is stored in `parts`, of which some are `done`.

local partition = require("rows.partition")

local manifest = {}
manifest.__index = manifest

local BYTES_PER_ROW = 512 -- searching this much text takes as long as fetching a row

local opened = {}

function manifest.open(position)
  if not opened[position] then
    local base = partition.index_base(position)
    local index = { position = position, base = base, key = base .. "manifest", pending_key = base .. "pending" }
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

-- The manifest as manifest.py reads it.
function manifest:packed()
  self.state.is_flush_due = self:is_flush_due()
  local packed = cmsgpack.pack(self.state)
  self.state.is_flush_due = nil
  return packed
end

return manifest
