-- The slower questions that fetch.lua may have about a record.

local entries = require("rows.entries")
local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")

local recheck = {}

-- For a record whose digest did not match, since an entry that a new index has not reached covers fewer fields.
-- Returns its values if they match after all, its id key if the client has a snapshot of it, and otherwise nil.
function recheck.values(packed, names, places)
  local entry, snapshots = { cmsgpack.unpack(packed) }, partition.request.snapshots
  local id, values = entry[entries.ID], records.read(records.key(entry[entries.ID]), names)
  if values and records.digest(values, #entry, places) == entry[entries.DIGEST] then
    return values
  end
  return values and snapshots and snapshots[id] == entry[entries.DIGEST] and id or nil
end

-- Whether the record has a field besides the id and the first `shown`, or an id that is not its key's.
function recheck.holds_more(id, values, shown, id_field)
  local known = id_field and 1 or 0
  for i = 1, shown do
    known = known + (values[i] and 1 or 0)
  end
  local has_other_id = id_field and id_field ~= keys.id_text(id)
  return records.reads_whole or has_other_id or redis.call("HLEN", records.key(id)) ~= known
end

return recheck
