#!lua
-- Runs writes in order, each with an outcome of its own, and then changes the indexes once for them all.
-- Deletes, lifetimes and reads are sent with the allow-oom flag, since they must work on a full server too.
--
-- Keys and arguments: see rows/partition.lua, and `applying.once`.
--   operations   a list of tables: see applying.lua
--   only_if      optional: a filter for all the operations, so that it is sent once
--
-- A client cannot know how large the stored records are, so the script may stop early and leave it the rest to resend.
--
-- Result: {the follow-up, the outcomes}. The reply has a third item, with what each operation is shown.
--
-- A large write tells the follower which records it need not read again. The news travels as the name of a key that is
-- set and deleted, so the server reports it together with the records' keys. It holds the server's count of changes
-- before and after the script, and the id keys, in MessagePack. follower/work.py reads it. Without it, a bulk write
-- takes 20% longer and costs the server 28% more CPU time. The log of rows cannot stand in for it, since that does not
-- show another program's write to the same key.

local applying = require("write.applying")
local partition = require("rows.partition")
local script = require("rows.script")

local FEWEST_ANNOUNCED = 16 -- fewer records cost less to read again

local operations, only_if = partition.request.operations, partition.request.only_if

local function count_of(name, section)
  local text = redis.pcall("INFO", section)
  return type(text) == "string" and tonumber(string.match(text, name .. ":(%d+)"))
end

local changed_ids, before
local is_large = #operations >= FEWEST_ANNOUNCED or #(operations[1].ids or "") >= FEWEST_ANNOUNCED
if is_large and count_of("tracking_clients", "clients") ~= 0 then
  changed_ids, before = {}, count_of("rdb_changes_since_last_save", "persistence")
  require("indexes.changes").log = changed_ids
end

local reply = applying.once(function()
  applying.expect_primary()
  local outcomes = {}
  for i, operation in ipairs(operations) do
    operation.only_if = only_if or operation.only_if
    outcomes[i] = applying.perform(operation)
    if not script.has_time() then
      break
    end
  end
  return { applying.finish(), outcomes }
end)

if reply[1] == "ok" then
  reply[3] = {}
  for i, outcome in ipairs(reply[2][2]) do
    reply[3][i] = applying.shown(operations[i], outcome)
  end
end

if changed_ids and changed_ids[1] then
  local after = before and count_of("rdb_changes_since_last_save", "persistence") + 2 -- with the two below
  local news = cmsgpack.pack({ before or false, after or false, changed_ids })
  local key = string.gsub(partition.home, "{", ":{", 1) .. news
  pcall(redis.set_repl, redis.REPL_NONE)
  redis.pcall("SET", key, "")
  redis.pcall("DEL", key)
end
return reply
