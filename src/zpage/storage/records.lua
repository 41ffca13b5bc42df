-- The records' own keys, and the digest that shows when another program has changed one.
--
-- Only the files under forms/ know how a record is stored. Other files see a text for each field. A form has:
--   exists(key)         whether there is a record. Fails with {"wrong_type", key, type} if there is something else.
--   read(key, names)    the texts of some fields, false where absent, or nil if there is no record
--   peek(key, names)    the same, but quicker: no record gives a table with no texts, and the caller counts the work
--   reads_whole         true if any field costs as much as the whole record. Then `peek` counts its own work.
--   scanned_bytes       with `reads_whole`: the length of all the records that this script has read
--   write(key, names, columns, at, exists, is_copy)
--                       stores row `at` of a column for each name, where false is no value. The rest stays as it is.
--   expect_room(key, names, columns, at, exists, others, defaults)
--                       optional: fails if that write would make the record too long, together with `write_others`
--                       and with the texts in `defaults`, which are by name
--   others(key, is_known)   {name, value} for each field that is not known, and {name, TTL} for each that has one
--   write_others(key, names and values in turn, TTLs)
--   move(key, old, new, id)   renames a field, or removes it if `new` is false. Returns whether it did so.
--                       A record that is too long, or would be, stays as it is.
--                       A record that would vanish with its last field is given the text `id` as its id field.

local entries = require("rows.entries")
local keys = require("rows.keys")
local partition = require("rows.partition")

local records = partition.tokens and require("storage.forms.json") or require("storage.forms.hash")
if partition.move then
  require("storage.forms.moving")(records)
end

-- One script reads this much of a page at one instant, however long that takes: see docs/promises.md.
records.MOST_BYTES = 2 * 1024 * 1024

local prefix = partition.prefix

function records.key(id)
  return prefix .. keys.id_text(id)
end

-- The digest (see digest.lua) of the fields that an entry of this length covers.
function records.digest(values, length, places)
  return require("storage.digest")(values, partition.covers[length], places)
end

-- Whether the entry was made from what its record holds now. Pass `values` if the digested fields are already read.
function records.is_true(entry, values)
  values = values or records.read(records.key(entry[entries.ID]), partition.digested)
  return values ~= nil and records.digest(values, #entry) == entry[entries.DIGEST]
end

-- The key's deadline, as its entry holds it: false if it has none, nil if there is no such key.
function records.deadline(key)
  local deadline_ms = redis.call("PEXPIRETIME", key)
  if deadline_ms ~= -2 then
    return deadline_ms >= 0 and keys.of_number(deadline_ms)
  end
end

return records
