#!lua
-- Runs writes on several partitions, in order, and undoes them all if one is refused (see undo.lua).
--
-- KEYS and ARGV: for each partition in turn, the two of each that rows/partition.lua lists. A request has the
-- partition's `operations` (see applying.lua). The first also has the fields for its receipt, and:
--   order       for each operation, the number of its partition
--   rehearses   optional: undo them in any case. The last one reads what the others would leave.
--
-- Result: {each partition's follow-up; the outcomes; the number of the operation that was refused, or false}.
-- After a refusal, the only outcome is that operation's. The reply has a third item, with what each is shown.
-- A failure of the first partition is the reply, as in any script. A refusal may also be {"too_large"}.
-- luacheck: read globals link

local script = require("rows.script")

-- It cannot stop half way and go on later. The client limits what it sends, but only the server knows how large the
-- stored records are.
local MOST_BYTES = 32 * 2 ^ 20

-- The other files work on one partition, so each partition gets its own run of them.
local parts = {}
for i = 1, #KEYS / 2 do
  local keys, arguments = { unpack(KEYS, 2 * i - 1, 2 * i) }, { unpack(ARGV, 2 * i - 1, 2 * i) }
  local require = link(keys, arguments, { ["rows.script"] = script })
  local partition, applying = require("rows.partition"), require("write.applying")
  parts[i] = { require = require, partition = partition, applying = applying, done = 0 }
end

local first = parts[1]
local request, operations = first.partition.request, {}
for i, number in ipairs(request.order) do
  local part = parts[number]
  part.done = part.done + 1
  part.opens_at, operations[i] = part.opens_at or i, part.partition.request.operations[part.done]
end

local outcomes, at, bytes = {}, 1, 0

-- Returns whether all were applied. Otherwise `at` is the operation to blame.
local function apply()
  for _, part in ipairs(parts) do -- all first, so that a stale schema finds nothing to undo
    at = part.opens_at
    if part ~= first then
      part.partition.open()
    end
    part.undo = part.require("write.undo")
  end
  for i, operation in ipairs(operations) do
    local part, is_refused = parts[request.order[i]]
    at, operation.ascends = i, false -- every record has to be looked up, for undo.lua to know of it
    if bytes > MOST_BYTES then
      script.fail("too_large")
    end
    script.allot(1)
    outcomes[i], is_refused = part.applying.perform(operation)
    bytes, part.undo.bytes = bytes + part.undo.bytes * (operation.shown and 2 or 1), 0
    if is_refused then
      return false
    end
    outcomes[i][3] = operation.is_overtaken and operation.record or nil -- it cannot be read a second time
  end
  for _, part in ipairs(request.rehearses and {} or parts) do
    at = part.opens_at
    part.require("indexes.changes").flush()
  end
  return true
end

local function transact()
  first.applying.expect_primary()
  local finished, failure, is_applied = pcall(script.attempt, apply)
  is_applied = finished and is_applied
  local is_kept, follow_ups = is_applied and not request.rehearses, {}
  for _, part in ipairs(is_kept and {} or parts) do
    if part.undo then
      part.undo.records()
    end
  end
  for i, part in ipairs(parts) do
    local has_changed = is_kept or part.undo and select(2, script.attempt(part.undo.indexes))
    follow_ups[i] = has_changed and part.applying.finish() or false
    if part ~= first then
      part.partition.close()
    end
  end
  if not finished then
    error(failure, 0)
  end
  return { follow_ups, is_applied and outcomes or { failure or outcomes[at] }, not is_applied and at }
end

local reply = (request.rehearses and first.partition.run or first.applying.once)(transact)
if reply[1] == "ok" and not reply[2][3] then
  reply[3] = {}
  for i, outcome in ipairs(reply[2][2]) do
    local part = parts[request.order[i]]
    reply[3][i], outcome[3] = outcome[3] or part.applying.shown(operations[i], outcome), nil
  end
end
return reply
