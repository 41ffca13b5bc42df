#!lua flags=allow-oom
-- Deletes records. Those that are missing, or that fail `only_if`, are passed over.
--
-- Keys, arguments and shared request fields: see index/partition.lua and index/records.lua.
--   ids   the records' id keys, all different
--
-- Result: {how many were deleted, how many failed `only_if`}.
-- Failures: those of index/records.lua; nothing is deleted then.

local changes = require("index.changes")
local records = require("index.records")
local script = require("index.script")

return records.write(function(request)
  local doomed, unmet, deleted = {}, 0, 0
  for _, id in ipairs(request.ids) do
    local record = records.find(id)
    local failure = script.attempt(records.guard, record)
    if not failure or not record.exists then
      doomed[#doomed + 1] = record
    elseif failure[1] == "unmet" then
      unmet = unmet + 1
    elseif failure[1] ~= "missing" then
      script.fail(unpack(failure))
    end
  end

  changes.expect_all()
  for _, record in ipairs(doomed) do
    if record.slot then
      changes.replace(record.slot, nil)
    end
    deleted = deleted + redis.call("UNLINK", record.key)
  end
  return { deleted, unmet }
end)
