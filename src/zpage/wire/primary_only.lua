-- Every script that writes asks this first. A replica that is set writable would run it, and then differ from its
-- primary. Returns the error to reply with, or else whether the server is `alone`: no failover can make it a replica.
--
-- A script may not call ROLE. Where it may not call INFO either, only the server's own setting protects a replica.

local replication = redis.pcall("INFO", "replication")
replication = type(replication) == "string" and replication or ""
if string.find(replication, "role:slave", 1, true) then
  return redis.error_reply("READONLY You can't write against a replica.")
end
return { alone = string.find(replication, "connected_slaves:0", 1, true) }
