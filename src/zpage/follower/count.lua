#!lua flags=no-writes
-- Reads the server's count of changes. While it stands still, no record has changed.
--
-- The count starts again with each snapshot and each process, so it comes with a name for those. It leaves out the
-- fields of hashes that expire, so their own count is part of that name.
--
-- KEYS[1]  any key, because some hosts refuse a script with none
--
-- Reply: {name, count}, or nil if the server does not tell.

local is_known, is_allowed = pcall(redis.acl_check_cmd, "INFO")
local text = is_known and is_allowed and redis.pcall("INFO", "server", "persistence", "stats")
if type(text) ~= "string" then
  return false
end

local function value(name)
  local _, stop = string.find(text, "\n" .. name .. ":", 1, true)
  return stop and string.match(text, "%w+", stop)
end

local run, saves, saved_at = value("run_id"), value("rdb_saves"), value("rdb_last_save_time")
local count, expired_fields = value("rdb_changes_since_last_save"), value("expired_subkeys") or value("expired_fields")
if run and saves and saved_at and count then
  return { table.concat({ run, saves, saved_at, expired_fields }, ":"), tonumber(count) }
end
return false
