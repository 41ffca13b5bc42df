#!lua
-- Adds to a whole-number field on the server, so that a busy counter never has to retry.
--
-- Keys, arguments and shared request fields: see rows/partition.lua and write/records.lua.
--   id              the record's id key
--   name, by        the field, and the whole number to add
--   absent          what the field counts as when the hash lacks it, in decimal
--   lowest, highest the range that the new value must stay in, well within what a double holds
--   positions       the field's indexes
--
-- Result: the new value in decimal.
-- Failures: those of write/records.lua, and {"inexact"} when the client has to do the sum itself.

local keys = require("rows.keys")
local records = require("write.records")
local script = require("rows.script")

return records.write(function(request)
  local record = records.find(request.id)
  records.guard(record)
  records.expect_true_entry(record)

  local stored = redis.call("HGET", record.key, request.name) or request.absent
  local sum = #stored <= 15 and string.find(stored, "^%-?%d+$") and stored + request.by
  if not sum or sum < request.lowest or sum > request.highest then
    script.fail("inexact")
  end

  local digits, parts = string.format("%d", sum), {}
  for i = 1, #request.positions do
    parts[i] = { keys.of_whole(digits) }
  end
  local batch = { names = { request.name }, values = { { digits } }, positions = request.positions, parts = parts }
  records.saver(batch)(record, 1, { unpack(record.entry) })
  return digits
end)
