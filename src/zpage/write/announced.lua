-- Runs operations.lua and, after a large write, tells the follower which records it need not read again.
--
-- The news travels as the name of a key that is set and deleted, so the server reports it together with the records'
-- keys. It holds the server's count of changes before and after the script, and the id keys, in MessagePack.
-- follower/changes.py reads it. Without it, a bulk write takes 20% longer and costs the server 28% more CPU
-- time. The log of rows cannot stand in for it, since that does not show another program's write to the same key.

local partition = require("rows.partition")

local FEWEST_RECORDS = 16 -- fewer cost less to read again

local operations = partition.request.operations
if #operations < FEWEST_RECORDS and #(operations[1].ids or "") < FEWEST_RECORDS then
  return require("write.operations")
end

local function count_of(name, section)
  local text = redis.pcall("INFO", section)
  return type(text) == "string" and tonumber(string.match(text, name .. ":(%d+)"))
end

if count_of("tracking_clients", "clients") == 0 then
  return require("write.operations")
end

local changes = require("storage.changes")
changes.log = {}
local before = count_of("rdb_changes_since_last_save", "persistence")
local reply = require("write.operations")
if changes.log[1] then
  local after = before and count_of("rdb_changes_since_last_save", "persistence") + 2 -- with the two below
  local news = cmsgpack.pack({ before or false, after or false, changes.log })
  local key = string.gsub(partition.home, "{", ":{", 1) .. news
  pcall(redis.set_repl, redis.REPL_NONE)
  redis.pcall("SET", key, "")
  redis.pcall("DEL", key)
end
return reply
