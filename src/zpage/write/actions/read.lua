-- Changes nothing. It reads a record as the operations before it have left it, if it meets the conditions.
--
-- Fields, besides those of guards.lua:
--   ids     a list of the record's id key
--   shown   optional: the fields to send back
--
-- Result: 1. Failures: those of records.lua.

local hashes = require("storage.hashes")
local records = require("write.records")

return function(operation)
  local record = records.find(operation.ids[1])
  records.guard(operation, record)
  operation.record = operation.shown and hashes.read(record.key, operation.shown)
  return 1
end
