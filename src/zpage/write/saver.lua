-- Saves the rows of a batch, which the client has encoded in columns:
--   names, values     the fields to write, and a column for each. A false value removes the field.
--   positions, parts  the indexes that change, and a column for each
--   digests           optional: each row's digest, if the batch has every field that a digest covers
--   defaults          optional: by name, what a new record gets for the fields that the batch lacks
--   scope             optional: a filter that each row must pass
--
-- Returns save(batch, at, key, entry, record, is_newest), for row `at` of the batch. `entry` has the id and the parts
-- that stay as they are, and is changed in place. `record` is from lookup.lua, or nil for one that is known to be new.
--
-- Failures: those of vetting.lua.

local changes = require("indexes.changes")
local partition = require("rows.partition")
local records = require("storage.records")

local DIGEST = 1 -- as in rows/entries.lua

local function digest_after(batch, at, record)
  local digested, names = partition.digested, batch.names
  local stored = record and require("write.lookup").stored_values(record)
  local values = { unpack(stored or digested) }
  for i = 1, #digested do
    local name = digested[i]
    values[i] = stored and values[i] or not stored and batch.defaults and batch.defaults[name] or false
    for place = 1, #names do
      if names[place] == name then
        values[i] = batch.values[place][at]
        break
      end
    end
  end
  return records.digest(values, #partition.kinds)
end

return function(batch, at, key, entry, record, is_newest)
  local row, exists, positions, parts = record and record.row, record and record.exists, batch.positions, batch.parts
  for i = 1, #positions do
    entry[positions[i]] = parts[i][at]
  end
  if partition.unique or partition.state.unfit or batch.scope or batch.blank or records.expect_room then
    require("write.vetting")(batch, at, key, entry, row, exists)
  end
  entry[DIGEST] = batch.digests and batch.digests[at] or digest_after(batch, at, record)
  changes.replace(row, entry, is_newest)
  records.write(key, batch.names, batch.values, at, exists, batch.extras)
  if batch.defaults and not exists then
    for name, text in pairs(batch.defaults) do
      records.write(key, { name }, { { text } }, 1, true)
    end
  end
end
