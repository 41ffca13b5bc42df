-- Reads the records of a page.
--
-- Another program may have changed a record since its entry was made, so somebody has to compare the two. The client
-- does that at less cost (see Fetched in windows.py), and asks again with check.lua if it finds a difference.
--
-- Request fields:
--   projection  {names, shown, options}: the fields to read, which include every digested field, and how many of them
--               from the first to send back. The options:
--                 defers       leave the check to the client. A record then has all the names, and after those what to
--                              check it against.
--                 checks_rest  see check.lua
--   at_once     optional: stop early only for the records' size. Otherwise the script's budget can end the window too.
--
-- Returns a function of a list, which it overwrites, of the rows' packed entries. If it is given `identify`, the list
-- can be of anything from which that gets what to check a record against, and its id key.
--
-- The function returns a MessagePack array, in pieces if it is large, and how many of the rows that accounts for. Each
-- item is a record's values and then its id key, or the id key alone.

local partition = require("rows.partition")

local request, prefix = partition.request, partition.prefix

local MOST_BYTES = 2 * 1024 * 1024 -- as in storage/records.lua
local BYTES_PER_FIELD = 100 -- reading a short field costs about as much as 100 bytes
-- Lua hashes each string that it makes, so records of over this size cost more to join than to send one by one.
local LONG_BYTES = 1200

local function digest_and_id(packed)
  local _, digest, id = cmsgpack.unpack_limit(packed, 2)
  return digest, id
end

return function(found, most_bytes, identify)
  local names, _, options = unpack(request.projection)
  local defers, width, count, limit = options and options.defers, #names, #found, most_bytes or MOST_BYTES
  local form = (partition.tokens or partition.move) and require("storage.records") -- unless they are plain hashes
  local timer = form and form.reads_whole and not request.at_once and require("rows.script")
  local try, unpack, byte, sub, has_whole_ids = redis.pcall, unpack, string.byte, string.sub, partition.whole_ids
  local stored, taken, bytes, size = not defers and { unpack(found) }, 0, 0, 0
  local bytes_per_record = request.at_once and 0 or BYTES_PER_FIELD * width
  identify = identify or digest_and_id
  if timer then
    timer.allot(1)
  end
  while taken < count and bytes < limit and (not timer or timer.has_time()) do
    taken = taken + 1
    local expected, id = identify(found[taken])
    local key = prefix .. (has_whole_ids and byte(id) > 128 and sub(id, 2) or require("rows.keys").id_text(id))
    local values = form and form.peek(key, names) or try("HMGET", key, unpack(names))
    size = 0
    for i = 1, width do
      size = size + #(values[i] or "")
    end
    if values[width] == nil then -- a key of another type reads as a missing one
      values = {}
      for i = 1, width do
        values[i] = false
      end
    end
    found[taken], values[width + 1], values[width + 2] = values, expected, id
    bytes = form and form.scanned_bytes or bytes + size + bytes_per_record
  end
  if not defers or options.checks_rest then
    require("query.paging.check")(found, taken, stored)
  end

  local kept = most_bytes and size > most_bytes and taken - 1 or taken -- too large to send when it may not be needed
  for i = count, kept + 1, -1 do
    found[i] = nil
  end
  if bytes <= LONG_BYTES * taken then
    return cmsgpack.pack(found), taken
  end
  return require("rows.large").pack_each(found, size >= MOST_BYTES and kept == taken), taken
end
