-- Finds a record that may exist, and checks what an operation demands of it.
--
-- Failures: those of guards.lua, {"wrong_type", key, type}, and {"drifted", id...} when an entry needs repair first.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local ids = require("storage.ids")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local lookup = {}

function lookup.is_reclaimed(row)
  return partition.can_end() and require("repair.reclaim").if_over(row)
end

-- Returns {id, key, is_newest, exists, row, entry}. Somebody else may have deleted a row's record.
function lookup.find(id)
  if changes.is_staged(id) then
    changes.flush()
  end
  local key, is_newest = records.key(id), ids.is_newest(id)
  local row = not is_newest and ids.row(id) or nil
  if row and lookup.is_reclaimed(row) then
    row = ids.row(id)
  end
  local exists = records.exists(key)
  local entry = row and entries.get(row)
  local record = { id = id, key = key, is_newest = is_newest, exists = exists, row = row, entry = entry }
  if lookup.on_found then -- see undo.lua
    lookup.on_found(record)
  end
  return record
end

-- The record's indexed values as they are stored.
function lookup.stored_values(record)
  if record.exists and not record.values then
    record.values = records.read(record.key, partition.digested)
  end
  return record.values
end

function lookup.expect_true_entry(record)
  local entry = record.entry
  record.is_true = record.is_true
    or entry and #entry == #partition.kinds and records.is_true(entry, lookup.stored_values(record))
    or script.fail("drifted", record.id)
end

-- Fails unless the record exists for this operation and meets its conditions.
function lookup.guard(operation, record)
  if not record.exists then
    script.fail("missing")
  end
  if operation.scope or operation.only_if then
    lookup.expect_true_entry(record)
  end
  if operation.scope or operation.only_if or operation.expect or operation.nested then
    require("write.guards").check(operation, record)
  end
end

return lookup
