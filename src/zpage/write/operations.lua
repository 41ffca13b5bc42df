-- Runs writes in order, each with an outcome of its own, and then changes the indexes once for them all.
--
-- Keys and arguments: see rows/partition.lua and receipts.lua.
--   operations   a list of tables: see applying.lua
--   only_if      optional: a filter for all the operations, so that it is sent once
--
-- A client cannot know how large the stored records are, so the script may stop early and leave it the rest to resend.
--
-- Result: {the follow-up, the outcomes}. The reply has a third item, with what each operation is shown.

local applying = require("write.applying")
local partition = require("rows.partition")
local receipts = require("write.receipts")
local script = require("rows.script")

local operations, only_if = partition.request.operations, partition.request.only_if

local reply = receipts.once(function()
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
return reply
