#!lua flags=allow-oom
-- Sets or removes a record's lifetime: a real TTL on its hash, and the same deadline in the expiry index.
--
-- Keys, arguments and shared request fields: see rows/partition.lua and write/records.lua.
--   id       the record's id key
--   ttl_ms   its lifetime from now, or false to make it permanent
--
-- Result: 1. Failures: those of write/records.lua.

local changes = require("storage.changes")
local entries = require("rows.entries")
local keys = require("rows.keys")
local lifetimes = require("storage.lifetimes")
local records = require("write.records")

return records.write(function(request)
  local record = records.find(request.id)
  records.guard(record)
  records.expect_true_entry(record)

  local deadline_ms = request.ttl_ms and lifetimes.now_ms() + request.ttl_ms
  local entry = { unpack(record.entry) }
  entry[entries.EXPIRY] = deadline_ms and keys.of_number(deadline_ms)
  changes.replace(record.row, entry)
  if deadline_ms then
    redis.call("PEXPIREAT", record.key, deadline_ms)
  else
    redis.call("PERSIST", record.key)
  end
  return 1
end)
