-- Changes nothing. It reads a record as the operations before it have left it, if it meets the conditions.
--
-- Fields, besides those of guards.lua:
--   ids     a list of the record's id key
--   shown   optional: the fields to send back
--
-- Result: 1. Failures: those of lookup.lua.

local lookup = require("write.lookup")
local records = require("storage.records")

return function(operation)
  local record = lookup.find(operation.ids[1])
  lookup.guard(operation, record)
  operation.record = operation.shown and records.read(record.key, operation.shown)
  return 1
end
