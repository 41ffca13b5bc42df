-- Applies a script's operations to its partition. write.lua and transaction.lua decide in what way.
--
-- An operation has an `action`, which names a file under actions/, and that file's fields. An action returns its
-- result; how many rows it added, so that at least as many that are over can be reclaimed; and whether its result
-- reports a refusal.

local changes = require("indexes.changes")
local partition = require("rows.partition")
local script = require("rows.script")

local applying = {}

local SPARE_RECLAIMS = 16
local CURRENT, RETIRED = partition.home .. "receipts", partition.home .. "receipts:retired"
local OPENED = "opened_ms"
local LIFETIME_MS = 300000
local ALONE_MS = 1000

local added, is_refused = 0, false

local function act(operation)
  local result, count
  result, count, is_refused = require("write.actions." .. operation.action)(operation)
  added = added + (count or 0)
  return result
end

-- Returns the outcome, which is {"ok", result} or a failure, and whether the operation was refused in either way.
function applying.perform(operation)
  local failure, result = script.attempt(act, operation)
  failure = partition.uncovered and script.attempt(partition.expect_covered) or failure
  return failure or { "ok", result }, failure or is_refused
end

-- Call it before the first operation. A server that had no replicas a moment ago is not asked for its role again.
function applying.expect_primary()
  local state, now_ms = partition.state, script.now_ms()
  if math.abs(now_ms - (state.alone_at or 0)) > ALONE_MS then
    local role = require("wire.primary_only")
    if role.err then
      error({ failure = role }, 0)
    end
    state.alone_at = role.alone and now_ms
  end
end

local function reclaim()
  return require("repair.reclaim").some(added, SPARE_RECLAIMS)
end

-- Returns what the client has to follow up, or false: {the rows still to reclaim, or false; the indexes that are due}.
function applying.finish()
  local owed = false
  changes.flush()
  if partition.can_end() or partition.keep_count or partition.state.backlog then
    owed = select(2, script.attempt(reclaim)) or false
  end
  return (owed or next(partition.due)) and { owed, changes.due() } or false
end

-- The fields that an operation asked to be `shown`, or false. They stay out of the receipt, so that no copy of a
-- record is kept there, and a repeated write reads them again.
function applying.shown(operation, outcome)
  if not operation.shown or outcome[1] ~= "ok" then
    return false
  end
  local records = require("storage.records")
  return operation.record or records.read(records.key(operation.ids[1]), operation.shown) or false
end

-- Runs `write` on the partition and returns its reply. If the same request comes again, it only repeats that reply.
--
-- The partition keeps each reply as a receipt, under a name that the client drew for that write alone. The hash of
-- receipts is retired, not given a TTL, because a volatile-* policy could evict it. A receipt lasts at least five
-- minutes, and a client never sends a write again after four (see wire/link.py). The request has:
--   receipt   the name of this write's receipt
--   spent     optional: the name of an earlier receipt that is no longer needed
function applying.once(write)
  local name, spent = partition.request.receipt, partition.request.spent
  local stored = redis.call("HMGET", CURRENT, name, OPENED)
  local receipt = stored[1] or redis.call("HGET", RETIRED, name)
  if receipt then
    return cmsgpack.unpack(receipt)
  end
  local reply = partition.run(write)
  if reply[1] == "stale" or reply.err then
    return reply -- the collection may be gone, or this is a replica, and then no key must be left behind
  end
  if spent then
    redis.call("HDEL", CURRENT, spent)
  end
  local is_due = stored[2] and script.now_ms() - stored[2] > LIFETIME_MS
  if is_due then
    redis.call("RENAME", CURRENT, RETIRED)
  end
  if is_due or not stored[2] then
    redis.call("HSET", CURRENT, OPENED, script.now_ms())
  end
  redis.call("HSET", CURRENT, name, cmsgpack.pack(reply))
  return reply
end

return applying
