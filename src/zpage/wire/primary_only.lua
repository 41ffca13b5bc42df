-- Begins every script that writes. A replica that is set writable would run it, and then differ from its primary.
--
-- A script may not call ROLE. Where it may not call INFO either, only the server's own setting protects a replica.

do
  local replication = redis.pcall("INFO", "replication")
  if type(replication) == "string" and string.find(replication, "role:slave", 1, true) then
    return redis.error_reply("READONLY You can't write against a replica.")
  end
end

