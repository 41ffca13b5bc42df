-- Makes sure that each record which fetch.lua has read still is what its entry says, and takes out what is not shown.
--
-- Request fields, besides `projection`:
--   snapshots   optional: {id key = digest} of records that the client has just read and repaired
--
-- With the option `checks_rest`, it puts `true` before the id key of a record that holds a field which is not shown.
-- That is all that it does if it is not given the packed entries.
--
-- Failure: {"drifted", id...}.

local entries = require("rows.entries")
local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local request = partition.request

-- Rechecks a record whose digest did not match, since an entry that a new index has not reached covers fewer fields.
-- Returns its values if they match after all, its id key if the client has a snapshot of it, and otherwise nil.
local function recheck(entry, names, places)
  local id, values = entry[entries.ID], records.read(records.key(entry[entries.ID]), names)
  if values and records.digest(values, #entry, places) == entry[entries.DIGEST] then
    values[#names + 1], values[#names + 2] = entry[entries.DIGEST], id
    return values
  end
  return values and request.snapshots and request.snapshots[id] == entry[entries.DIGEST] and id or nil
end

local function holds_more(id, values, shown, id_field)
  local known = id_field and 1 or 0
  for i = 1, shown do
    known = known + (values[i] and 1 or 0)
  end
  local has_other_id = id_field and id_field ~= keys.id_text(id)
  return records.reads_whole or has_other_id or redis.call("HLEN", records.key(id)) ~= known
end

return function(found, count, stored)
  local names, shown, options = unpack(request.projection)
  local places, width, length, digest = records.digest_places(names), #names, #partition.kinds, records.digest
  local empty_digest, drifted = digest({}, length), {} -- what a missing record gives
  for at = 1, count do
    local values = found[at]
    local expected = values[width + 1]
    if stored and (expected == empty_digest or digest(values, length, places) ~= expected) then
      local entry = { cmsgpack.unpack(stored[at]) }
      values = recheck(entry, names, places)
      drifted[#drifted + 1], found[at] = not values and entry[entries.ID] or nil, values
    end
    if type(values) == "table" then
      local id, last = values[width + 2], stored and shown + 1 or width + 2
      if options and options.checks_rest and holds_more(id, values, shown, values[places[1]]) then
        last, values[last] = last + 1, true
      end
      for i = width + 2, last + 1, -1 do
        values[i] = nil
      end
      values[last] = id
    end
  end
  if drifted[1] then
    script.fail("drifted", unpack(drifted))
  end
end
