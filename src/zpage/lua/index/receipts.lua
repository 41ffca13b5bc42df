-- Makes a write take effect once, however often it is sent.
--
-- A client sends one write at a time down each of its lanes, numbered upwards, and the partition remembers
-- each lane's last reply. The hash of receipts is retired, not given a TTL, because a volatile-* policy
-- could evict it; a receipt lasts at least five minutes, and a client gives up within one.

local lifetimes = require("index.lifetimes")
local partition = require("index.partition")

local receipts = {}

local CURRENT, RETIRED = partition.home .. "receipts", partition.home .. "receipts:retired"
local OPENED = "opened_ms"
local LIFETIME_MS = 300000

-- The reply of `write`, or what it was the first time.
function receipts.once(write)
  local lane, number = partition.request.lane, partition.request.number
  local stored = redis.call("HMGET", CURRENT, lane, OPENED)
  local receipt = stored[1] or redis.call("HGET", RETIRED, lane)
  if receipt then
    local last_number, reply = cmsgpack.unpack(receipt)
    if last_number >= number then
      return reply
    end
  end
  local reply = write()
  if reply[1] == "stale" then
    return reply -- the collection may be gone, and then no key must be left behind
  end
  local is_due = stored[2] and lifetimes.now_ms() - stored[2] > LIFETIME_MS
  if is_due then
    redis.call("RENAME", CURRENT, RETIRED)
  end
  if is_due or not stored[2] then
    redis.call("HSET", CURRENT, OPENED, lifetimes.now_ms())
  end
  redis.call("HSET", CURRENT, lane, cmsgpack.pack(number, reply))
  return reply
end

return receipts
