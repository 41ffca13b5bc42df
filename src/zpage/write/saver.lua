-- Prepares to save the rows of a batch, which the client has encoded in columns:
--   names, values     the fields to write, and a column for each. A false value removes the field.
--   positions, parts  the indexes that change, and a column for each
--   digests           optional: each row's digest, if the batch has every field that a digest covers
--   defaults          optional: by name, what a new record gets for the fields that the batch lacks
--   scope             optional: a filter that each row must pass
--
-- Returns save(at, key, entry, record, is_newest), for row `at` of the batch. `entry` has the id and the parts that
-- stay as they are, and is changed in place. `record` is from records.lua, or nil for one that is known to be new.
--
-- Failures: those of unique.lua, {"outside"}, and {"unkept"} for a new record that Keep would judge by a default.

local changes = require("storage.changes")
local entries = require("rows.entries")
local hashes = require("storage.hashes")
local partition = require("rows.partition")
local script = require("rows.script")

local DIGEST = entries.DIGEST

local function check(batch, entry, row)
  for _, position in ipairs(batch.positions) do
    if partition.unique[position] and entry[position] then
      require("write.unique")(position, entry[position], row, batch.scope)
    end
  end
  for position in pairs(partition.compounds or {}) do
    local key = partition.unique[position] and require("indexes.compound.members").new_key(position, entry, row)
    if key then
      require("write.unique")(position, key, row, batch.scope)
    end
  end
  if batch.scope and not require("query.filter.test").passes(batch.scope, entry, row) then
    script.fail("outside")
  end
end

local function digest_after(batch, at, record)
  local stored, digested = record and require("write.records").stored_values(record), {}
  batch.places = batch.places or hashes.digest_places(batch.names)
  for i, place in ipairs(batch.places) do
    if place then
      digested[i] = batch.values[place][at]
    else
      digested[i] = stored and stored[i] or not stored and batch.defaults and batch.defaults[partition.digested[i]]
    end
  end
  return hashes.digest(digested, #partition.kinds)
end

return function(batch)
  local names, values, positions, parts = batch.names, batch.values, batch.positions, batch.parts
  local digests, replace, write = batch.digests, changes.replace, hashes.write
  local default_names, defaults = {}, {}
  for name, text in pairs(batch.defaults or {}) do
    default_names[#defaults + 1], defaults[#defaults + 1] = name, { text }
  end
  local must_check = batch.scope or next(partition.unique)
  local kept_by = partition.keep_position
  local lacks_kept = batch.blank and batch.blank[kept_by] and not script.as_set(positions)[kept_by]

  return function(at, key, entry, record, is_newest)
    local row = record and record.row
    if lacks_kept and not (record and record.exists) then
      script.fail("unkept")
    end
    for i = 1, #positions do
      entry[positions[i]] = parts[i][at]
    end
    if must_check then
      check(batch, entry, row)
    end
    entry[DIGEST] = digests and digests[at] or digest_after(batch, at, record)
    replace(row, entry, is_newest)
    local exists = record and record.exists
    write(key, names, values, at, exists, batch.extras)
    if not exists and default_names[1] then
      write(key, default_names, defaults, 1, true)
    end
  end
end
