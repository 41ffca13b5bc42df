-- Puts a partition back as it was before a transaction, since the server does not roll a script back.
--
-- A record is copied to a scratch key when it is first looked up. COPY takes its lifetime and those of its fields
-- along, and brings none of its bytes into Lua. Its entry goes back through the indexes like any other change.
--
-- The highest id stays as it is, because the id's index may have a new fence by then.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local ids = require("storage.ids")
local lookup = require("write.lookup")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

-- `bytes` grows by a record's size each time that it is looked up.
local undo = { bytes = 0 }

local SCANNED_WEIGHT = 32 -- for the bytes that Lua has to go through: indexed values, and all of a JSON string

local originals, by_id = {}, {}
local revision, width = partition.state.revision, partition.state.width

-- The entry with its long parts in it, which a flush may overwrite, and their size.
local function whole_entry(record)
  local entry, bytes = { unpack(record.entry) }, 0
  if #entry < #partition.kinds then -- an index that is being built must not be taken out again
    script.fail("drifted", record.id)
  end
  for position = 1, #partition.kinds do
    if entry[position] == true then
      entry[position] = partition.kinds[position] and entries.part(record.entry, record.row, position)
      bytes = bytes + #(entry[position] or "")
    end
  end
  entry.unfit = partition.state.unfit and require("rows.unfit").of(record.row)
  return entry, bytes
end

local function remember(record)
  local original, indexed_bytes = { id = record.id, key = record.key, row = record.row, bytes = 0 }, 0
  if record.row then
    original.entry, indexed_bytes = whole_entry(record)
  end
  if record.exists then
    original.copy = partition.scratch()
    redis.call("COPY", record.key, original.copy, "REPLACE")
    original.bytes = tonumber(redis.pcall("MEMORY", "USAGE", record.key, "SAMPLES", "0")) or 0
  end
  original.bytes = (records.reads_whole and SCANNED_WEIGHT or 1) * original.bytes + SCANNED_WEIGHT * indexed_bytes
  originals[#originals + 1], by_id[record.id] = original, original
  return original
end

function lookup.on_found(record)
  undo.bytes = undo.bytes + (by_id[record.id] or remember(record)).bytes
end

function undo.records()
  for _, original in ipairs(originals) do
    if original.copy then
      redis.call("RENAME", original.copy, original.key)
    else
      redis.call("UNLINK", original.key)
    end
  end
end

-- Each record gets its old row back, so that a read in steps does not miss it, unless the partition was emptied.
local function add_again(removed)
  local state, homeless = partition.state, {}
  for _, original in ipairs(removed) do
    if original.row < state.extent then
      state.first_hole = original.row
      changes.replace(nil, original.entry)
      state.first_hole = 0
    else
      homeless[#homeless + 1] = original.entry
    end
  end
  changes.flush()
  for _, entry in ipairs(homeless) do
    changes.replace(nil, entry)
  end
  changes.flush()
end

-- Returns whether it had anything to do. Most often the changes are only staged, and end with the script.
function undo.indexes()
  if partition.state.revision == revision and partition.state.width == width then
    return false
  end
  changes.flush()
  local removed = {}
  for _, original in ipairs(originals) do
    local row = ids.row(original.id)
    if row then
      changes.replace(row, row == original.row and original.entry or nil)
    end
    removed[#removed + 1] = original.row and row ~= original.row and original or nil
  end
  changes.flush()
  add_again(removed)
  return true
end

return undo
