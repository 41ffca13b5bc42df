-- Prepares to save the rows of a batch, which the client has encoded in columns:
--   names, values     the fields to write, and a column for each. A false value removes the field.
--   positions, parts  the indexes that change, and a column for each
--   digests           optional: each row's digest, if the batch has every field that a digest covers
--   defaults          optional: by name, what a new record gets for the fields that the batch lacks
--   scope             optional: a filter that each row must pass
--
-- Returns save(at, key, entry, record, is_newest), for row `at` of the batch. `entry` has the id and the parts that
-- stay as they are, and is changed in place. `record` is from lookup.lua, or nil for one that is known to be new.
--
-- Failures: those of unique.lua, {"outside"}, {"too_long_for_json", key}, and {"unkept"} for a new record that Keep
-- would judge by a default.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local partition = require("rows.partition")
local records = require("storage.records")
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

-- The batch's columns, by their places among the digested fields.
local function digested_columns(batch)
  local found, names, digested = {}, batch.names, partition.digested
  for place = 1, #names do
    local name = names[place]
    for i = 1, #digested do
      if digested[i] == name then
        found[i] = batch.values[place]
        break
      end
    end
  end
  return found
end

local function digest_after(batch, at, record)
  local stored = record and require("write.lookup").stored_values(record)
  local values = { unpack(stored or partition.digested) }
  for i = 1, stored and 0 or #values do
    values[i] = batch.defaults and batch.defaults[values[i]] or false
  end
  batch.digested = batch.digested or digested_columns(batch)
  for i, column in next, batch.digested do
    values[i] = column[at]
  end
  return records.digest(values, #partition.kinds)
end

local function write_defaults(key, batch)
  local names, columns = {}, {}
  for name, text in pairs(batch.defaults) do
    names[#columns + 1], columns[#columns + 1] = name, { text }
  end
  if names[1] then
    records.write(key, names, columns, 1, true)
  end
end

-- The values that are written fit their indexes, so the row loses those marks (see rows/unfit.lua). It loses them all
-- if another program has deleted the record that it stood for.
local function cleared_marks(batch, record)
  local marks = {}
  for i = 1, record.exists and #batch.positions or #partition.kinds do
    marks[record.exists and batch.positions[i] or i] = false
  end
  return marks
end

return function(batch)
  local names, values, positions, parts = batch.names, batch.values, batch.positions, batch.parts
  local digests, replace, write, expect_room = batch.digests, changes.replace, records.write, records.expect_room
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
    if row and partition.state.unfit then
      entry.unfit = cleared_marks(batch, record)
    end
    if must_check then
      check(batch, entry, row)
    end
    local exists = record and record.exists
    if expect_room then
      expect_room(key, names, values, at, exists, batch.extras and batch.extras[at][2], not exists and batch.defaults)
    end
    entry[DIGEST] = digests and digests[at] or digest_after(batch, at, record)
    replace(row, entry, is_newest)
    write(key, names, values, at, exists, batch.extras)
    if not exists and batch.defaults then
      write_defaults(key, batch)
    end
  end
end
