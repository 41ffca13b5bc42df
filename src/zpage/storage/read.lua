#!lua flags=no-writes
-- Reads fields of records by id, where no plain command can.
--
-- Keys and arguments: see rows/partition.lua.
--   ids     the records' id keys
--   names   the fields to read
--   strict  whether a key of another type is a failure, or only no record
--   at_once whether to stop early only for the records' size, and not when the script's budget ends
--
-- Result: for each of the first ids, and for at least one, the fields' texts or false.
-- Failure: {"wrong_type", key, type}.

local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

return partition.run(function(request)
  local rows, bytes = {}, 0
  repeat
    local key = records.key(request.ids[#rows + 1])
    local values = records.read(key, request.names)
    rows[#rows + 1] = values or request.strict and records.exists(key)
    for i = 1, values and #values or 0 do
      bytes = bytes + #(values[i] or "")
    end
    local has_room = (records.scanned_bytes or bytes) < records.MOST_BYTES
  until #rows == #request.ids or not (has_room and (request.at_once or script.has_time()))
  return rows
end)
