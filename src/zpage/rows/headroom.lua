-- Returns whether the server has room for work that can wait, and would still have some for other programs' writes.
-- `share` is the part of maxmemory to leave, within the bounds below. Work that must not stop half way also says how
-- many `bytes` it will add, and is told how many are lacking.

local LEAST_BYTES, MOST_BYTES = 2 ^ 20, 2 ^ 25
-- The least that evicting a key frees.
local KEY_BYTES = 80

return function(share, bytes)
  local info = redis.pcall("INFO", "memory", "keyspace")
  local function number(name)
    return type(info) == "string" and tonumber(string.match(info, "\n" .. name .. ":(%d+)")) or 0
  end
  local limit, evictable = number("maxmemory"), 0
  if limit > 0 and string.find(info, "maxmemory_policy:volatile", 1, true) then
    for count in string.gmatch(info, ",expires=(%d+)") do
      evictable = evictable + count * KEY_BYTES
    end
  end
  if limit == 0 or evictable > 0 and not bytes then
    return true, 0 -- a server that can evict is always near its limit, and makes room by itself
  end
  local headroom = math.min(math.max(limit * share, LEAST_BYTES), MOST_BYTES)
  local used = number("used_memory") - number("mem_not_counted_for_evict") - evictable
  local lacking = math.max(used + headroom + (bytes or 0) - limit, 0)
  return lacking == 0, lacking
end
