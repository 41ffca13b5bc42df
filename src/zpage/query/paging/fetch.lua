-- Reads the records of a page, and makes sure that each still is what its entry says.
--
-- Request fields:
--   projection  {names, shown, places, options}: the fields to read, how many of them from the first to send back, and
--               where each digested field stands among them. The options are for a long loop:
--                 defers       leave the check to the client, which does it while the server reads the next window. A
--                              record then has all the names, and after those the digest that it should have.
--                 checks_rest  put `true` before the id key of a record that holds a field which is not shown
--   at_once     optional: stop early only for the records' size. Otherwise the script's budget can end the window too.
--   snapshots   optional: {id key = digest} of records that the client has just read and repaired
--
-- Returns a function of the rows' packed entries, which it overwrites. With no `places` it takes their id keys instead,
-- and only checks that each record has some text.
--
-- The function returns a MessagePack array, in pieces if it is large, and how many of the rows that accounts for. Each
-- item is a record's values and then its id key, or the id key alone.
--
-- Failure: {"drifted", id...}, or {"unsure", id...} with no `places`.

local partition = require("rows.partition")
local script = require("rows.script")

local request, prefix, has_whole_ids = partition.request, partition.prefix, partition.whole_ids

local MOST_BYTES = 2 * 1024 * 1024 -- as in storage/records.lua
local BYTES_PER_FIELD = 100 -- reading a short field costs about as much as 100 bytes
-- Lua hashes each string that it makes, so records of over this size cost more to join than to send one by one.
local LONG_BYTES = 1200

return function(found, most_bytes)
  local names, shown, places, options = unpack(request.projection)
  local defers, checks_rest = options and options.defers, options and options.checks_rest
  local form = (partition.tokens or partition.move) and require("storage.records") -- unless they are plain hashes
  local digest, decode_first = places and require("storage.digest"), cmsgpack.unpack_limit
  local try, unpack, byte, sub, width, count = redis.pcall, unpack, string.byte, string.sub, #names, #found
  local is_timed = form and form.reads_whole and not request.at_once
  local bytes_per_record = request.at_once and 0 or BYTES_PER_FIELD * width
  local taken, bytes, drifted, size = 0, 0, {}, 0
  script.allot(1)
  while taken < count and bytes < (most_bytes or MOST_BYTES) and (not is_timed or script.has_time()) do
    taken = taken + 1
    local _, expected, id = nil, nil, found[taken]
    if digest then
      _, expected, id = decode_first(id, 2)
    end
    local key = prefix .. (has_whole_ids and byte(id) > 128 and sub(id, 2) or require("rows.keys").id_text(id))
    local values = form and form.peek(key, names) or try("HMGET", key, unpack(names))
    size = 0
    for i = 1, width do
      size = size + #(values[i] or "")
    end
    if size == 0 or digest and not defers and digest(values, #places, places) ~= expected then
      values = digest and require("query.paging.recheck").values(found[taken], names, places)
      drifted[#drifted + 1] = not values and id or nil
    end
    if values and values ~= id then
      local last = shown + 1
      local has_more = checks_rest and require("query.paging.recheck").holds_more(id, values, shown, values[places[1]])
      if defers then
        last, values[width + 1] = width + 2, expected
      end
      if has_more then
        last, values[last] = last + 1, true
      end
      for i = width, last + 1, -1 do
        values[i] = nil
      end
      values[last] = id
    end
    found[taken], bytes = values, form and form.scanned_bytes or bytes + size + bytes_per_record
  end
  if drifted[1] then
    script.fail(digest and "drifted" or "unsure", unpack(drifted))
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
