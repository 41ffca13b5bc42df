-- Sets or removes a record's lifetime: a real TTL on its key, and the same deadline in the expiry index.
--
-- Fields, besides those of guards.lua:
--   id       the record's id key
--   ttl_ms   its lifetime from now, or false to make it permanent
--
-- Result: 1. Failures: those of lookup.lua.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local keys = require("rows.keys")
local lookup = require("write.lookup")
local script = require("rows.script")

return function(operation)
  local record = lookup.find(operation.id)
  lookup.guard(operation, record)
  lookup.expect_true_entry(record)

  local deadline_ms = operation.ttl_ms and script.now_ms() + operation.ttl_ms
  local entry = { unpack(record.entry) }
  entry[entries.EXPIRY] = deadline_ms and keys.of_number(deadline_ms)
  changes.replace(record.row, entry)
  if deadline_ms then
    redis.call("PEXPIREAT", record.key, deadline_ms)
  else
    redis.call("PERSIST", record.key)
  end
  return 1
end
