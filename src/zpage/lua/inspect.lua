#!lua flags=no-writes
-- Reads records for mend.lua, leaving out those whose entry is already true.
--
-- Keys and arguments: see index/partition.lua.
--   ids     the records' id keys
--   names   the fields to read. They include every digested field.
--   all     whether to include records whose entry looks true
--
-- Result: {how many ids it got through, rows}. A row is the values, the digest they have (false when there
-- is no hash), the digest in the entry (false when there is none), and the id key.

local entries = require("index.entries")
local hashes = require("index.hashes")
local ids = require("index.ids")
local partition = require("index.partition")
local script = require("index.script")

return partition.run(function(request)
  local names, length = request.names, #partition.kinds
  local places, found = hashes.digest_places(names), {}
  for done, id in ipairs(request.ids) do
    local key, slot = hashes.key(id), not ids.is_newest(id) and ids.slot(id)
    local entry, values = slot and entries.get(slot), hashes.read(key, names)
    local digest = values and hashes.digest(values, length, places) or false
    local is_true = entry and #entry == length and entry[entries.DIGEST] == digest
      and entry[entries.EXPIRY] == hashes.deadline(key)
    if (entry or values) and (request.all or not is_true) then
      local row = values or {}
      for i = #row + 1, #names do
        row[i] = false
      end
      row[#names + 1], row[#names + 2], row[#names + 3] = digest, entry and entry[entries.DIGEST] or false, id
      found[#found + 1] = row
    end
    if not script.has_time() then
      return { done, found }
    end
  end
  return { #request.ids, found }
end)
