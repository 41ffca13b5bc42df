-- Runs writes in order, each with an outcome of its own, and then changes the indexes once for them all.
--
-- Keys and arguments: see rows/partition.lua and receipts.lua.
--   operations   a list of tables. Each has an `action`, which names a file under actions/, and that file's fields.
--
-- A client cannot know how large the stored records are, so the script may stop early and leave it the rest to resend.
-- An action returns its result, and how many rows it added: at least as many that are over are then reclaimed.
--
-- Result: {what the client has to follow up, or false; for each operation {"ok", result} or its failure}. The follow-up
-- is {the rows still to reclaim, or false; the indexes that are due}. If any operation has `shown`, the reply has a
-- third item: for each, those fields of its record, or false.

local changes = require("storage.changes")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local receipts = require("write.receipts")
local script = require("rows.script")

local SPARE_RECLAIMS = 16

local operations = partition.request.operations
local added = 0

local function perform(operation)
  local result, count = require("write.actions." .. operation.action)(operation)
  added = added + (count or 0)
  return result
end

local function reclaim()
  return require("repair.reclaim").some(added, SPARE_RECLAIMS)
end

local function perform_all()
  local outcomes, owed = {}, false
  for i = 1, #operations do
    local failure, result = script.attempt(perform, operations[i])
    outcomes[i] = failure or { "ok", result }
    if not script.has_time() then
      break
    end
  end
  changes.flush()
  if lifetimes.can_end() or partition.keep_count or partition.state.backlog then
    owed = select(2, script.attempt(reclaim)) or false
  end
  return { (owed or next(partition.due)) and { owed, changes.due() } or false, outcomes }
end

local reply = receipts.once(perform_all)
-- Outside the receipt, so that no copy of a record is kept there. A repeated write reads it again.
local outcomes = reply[1] == "ok" and reply[2][2] or {}
for i, outcome in ipairs(outcomes) do
  local operation = operations[i]
  if operation.shown and outcome[1] == "ok" then
    local hashes = require("storage.hashes")
    reply[3] = reply[3] or {}
    reply[3][i] = operation.record or hashes.read(hashes.key(operation.ids[1]), operation.shown)
  end
end
for i = 1, reply[3] and #outcomes or 0 do
  reply[3][i] = reply[3][i] or false
end
return reply
