-- Adds to a whole-number field on the server, so that a busy counter never has to retry.
--
-- Fields, besides those of guards.lua:
--   id              the record's id key
--   name, by        the field, and the whole number to add
--   absent          what the field counts as when the record lacks it, in decimal, or false if it needs a value
--   lowest, highest the range that the new value must stay in, well within what a double holds
--   positions       the field's indexes
--
-- Result: the new value in decimal.
-- Failures: those of lookup.lua, and {"inexact"} when the client has to do the sum itself.

local keys = require("rows.keys")
local lookup = require("write.lookup")
local partition = require("rows.partition")
local records = require("storage.records")
local save = require("write.saver")
local script = require("rows.script")

local function text_of(record, name)
  for i = 1, #partition.digested do
    if partition.digested[i] == name then
      return lookup.stored_values(record)[i]
    end
  end
  return records.peek(record.key, { name })[1]
end

return function(operation)
  local record = lookup.find(operation.id)
  lookup.guard(operation, record)
  lookup.expect_true_entry(record)

  local stored = text_of(record, operation.name) or operation.absent
  local sum = stored and #stored <= 15 and string.find(stored, "^%-?%d+$") and stored + operation.by
  if not sum or sum < operation.lowest or sum > operation.highest then
    script.fail("inexact")
  end

  local digits, parts = string.format("%d", sum), {}
  for i = 1, #operation.positions do
    parts[i] = { keys.of_whole(digits) }
  end
  operation.names, operation.values, operation.parts = { operation.name }, { { digits } }, parts
  save(operation, 1, record.key, { unpack(record.entry) }, record)
  return digits
end
