#!lua flags=no-writes
-- Reads records for repair.lua, leaving out those whose entry already matches.
--
-- Keys and arguments: see rows/partition.lua.
--   ids      the records' id keys
--   names    the fields to read. They include every digested field.
--   all      whether to include records whose entry seems to match
--   listing  optional: only a key that storage/ownership.lua takes for a record may get a row
--   living   whether to leave out the rows that have expired
--
-- Result: {how many ids it got through, MessagePack of rows, {id key, first text} for each key that is not a record}.
-- A row is the id key, the digest of its values, the digest in its entry, and its values. The last three are false when
-- there is no record, or no entry.

local entries = require("rows.entries")
local ids = require("storage.ids")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

-- Where each digested field stands among `names`.
local function digest_places(names)
  local place_of, places = {}, {}
  for place, name in ipairs(names) do
    place_of[name] = place
  end
  for i, name in ipairs(partition.digested) do
    places[i] = place_of[name]
  end
  return places
end

return partition.run(function(request)
  local names, length, wanted = request.names, #partition.kinds, request.ids
  local places, found, strangers, done = digest_places(names), {}, {}, 0
  repeat
    done = done + 1
    local id = wanted[done]
    local key, row = records.key(id), not ids.is_newest(id) and ids.row(id)
    local entry = row and entries.get(row)
    -- Most records need only their digested fields read, and the other fields may be large.
    local is_true = entry and not request.all and #entry == length and records.is_true(entry)
      and entry[entries.EXPIRY] == records.deadline(key)
    local values = not is_true and records.read(key, names)
    local is_over = request.living and entry and not values and require("storage.lifetimes").has_expired(entry)
    if request.listing and values and not entry and not require("storage.ownership")(id, request.listing) then
      strangers[#strangers + 1] = { id, string.sub(values[1] or "", 1, 200) }
    elseif not (is_true or is_over) and (entry or values) then
      local digest = values and records.digest(values, length, places) or false
      found[#found + 1] = { id, digest, entry and entry[entries.DIGEST] or false, values or false }
    end
  until done == #wanted or not script.has_time()
  local is_large = script.is_far_over()
  return { done, is_large and require("rows.large").pack(found, {}) or cmsgpack.pack(found), strangers }
end)
