-- Returns whether the server has room for work that can wait, and would still have some for other programs' writes.
-- `share` is the part of maxmemory to leave, within the bounds below.

local LEAST_BYTES, MOST_BYTES = 2 ^ 20, 2 ^ 25

return function(share)
  local info = redis.pcall("INFO", "memory", "keyspace")
  local function number(name)
    return type(info) == "string" and tonumber(string.match(info, "\n" .. name .. ":(%d+)")) or 0
  end
  local limit = number("maxmemory")
  if limit == 0 or string.find(info, "maxmemory_policy:volatile", 1, true) and string.find(info, ",expires=[1-9]") then
    return true -- a server that can evict is always near its limit, and makes room by itself
  end
  local headroom = math.min(math.max(limit * share, LEAST_BYTES), MOST_BYTES)
  return number("used_memory") - number("mem_not_counted_for_evict") + headroom < limit
end
