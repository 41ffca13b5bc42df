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
local partition = require("rows.partition")
local script = require("rows.script")

local call, unpack, DIGEST = redis.call, unpack, entries.DIGEST

local function check(batch, entry, row)
  for _, position in ipairs(batch.positions) do
    if partition.unique[position] and entry[position] then
      require("write.unique")(position, entry[position], row, batch.scope)
    end
  end
  if batch.scope and not require("query.filter.test").passes(batch.scope, entry, row) then
    script.fail("outside")
  end
end

local function digest_after(batch, at, record)
  local hashes = require("storage.hashes")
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

local function overwrite(batch, at, key, written, count)
  -- HSET clears a field's own TTL. A copy brings its own.
  local field_ttls, absent = require("storage.field_ttls"), {}
  local deadlines = batch.extras and {} or field_ttls.read("HPEXPIRETIME", key, batch.names)
  script.call("HSET", key, written, count)
  field_ttls.write("HPEXPIREAT", key, deadlines)
  for i, name in ipairs(batch.names) do
    absent[#absent + 1] = not batch.values[i][at] and name or nil
  end
  script.call("HDEL", key, absent)
end

return function(batch)
  local names, values, positions, parts = batch.names, batch.values, batch.positions, batch.parts
  local digests, replace, written = batch.digests, changes.replace, {}
  local defaults
  for name, text in pairs(batch.defaults or {}) do
    defaults = script.extend(defaults or {}, { name, text })
  end
  local must_check = batch.scope or next(partition.unique)
  local kept_by = partition.keep_position
  local lacks_kept = batch.blank and batch.blank[kept_by] and not script.as_set(positions)[kept_by]

  return function(at, key, entry, record, is_newest)
    local row, count = record and record.row, 0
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
    for i = 1, #names do
      local value = values[i][at]
      if value then
        count = count + 2
        written[count - 1], written[count] = names[i], value
      end
    end
    if record and record.exists then
      overwrite(batch, at, key, written, count)
    else
      call("HSET", key, unpack(written, 1, count))
      if defaults then
        call("HSET", key, unpack(defaults))
      end
    end
  end
end
