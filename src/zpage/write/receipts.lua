-- Makes a write take effect once, however often it is sent.
--
-- The partition keeps each write's reply under a name that the client drew for that write alone. The hash of
-- receipts is retired, not given a TTL, because a volatile-* policy could evict it; a receipt lasts at least
-- five minutes, and a client never sends a write again after four (see wire/link.py).
--
-- Request fields:
--   receipt   the name of this write's receipt
--   spent     optional: the name of an earlier receipt that is no longer needed

local partition = require("rows.partition")
local script = require("rows.script")

local receipts = {}

local CURRENT, RETIRED = partition.home .. "receipts", partition.home .. "receipts:retired"
local OPENED = "opened_ms"
local LIFETIME_MS = 300000

-- The reply of running `write` on the partition, or what it was the first time.
function receipts.once(write)
  local name, spent = partition.request.receipt, partition.request.spent
  local stored = redis.call("HMGET", CURRENT, name, OPENED)
  local receipt = stored[1] or redis.call("HGET", RETIRED, name)
  if receipt then
    return cmsgpack.unpack(receipt)
  end
  local reply = partition.run(write)
  if reply[1] == "stale" then
    return reply -- the collection may be gone, and then no key must be left behind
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

return receipts
