#!lua flags=no-writes
-- Reads fields of records by id, where no plain command can.
--
-- Keys and arguments: see rows/partition.lua.
--   ids     the records' id keys
--   names   the fields to read
--   strict  whether a key of another type is a failure, or only no record
--
-- Result: for each of the first ids, and for at least one, the fields' texts or false.
-- Failure: {"wrong_type", key, type}.

local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

return partition.run(function(request)
  local rows = {}
  repeat
    local key = records.key(request.ids[#rows + 1])
    rows[#rows + 1] = records.read(key, request.names) or request.strict and records.exists(key)
  until #rows == #request.ids or not script.has_time()
  return rows
end)
