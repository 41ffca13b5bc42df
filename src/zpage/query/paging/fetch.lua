-- Reads the records of a page, and makes sure that each still is what its entry says.
--
-- Request fields:
--   projection  {names, shown, options}: the fields to read, which include every digested field, and how many of them
--               from the first to send back. The options are for a long loop:
--                 defers       leave the check to the client, which does it while the server reads the next window. A
--                              record then has all the names, and after those the digest that it should have.
--                 checks_rest  put `true` before the id key of a record that holds a field which is not shown
--   at_once     optional: stop early only for the records' size. Otherwise the script's budget can end the window too.
--   snapshots   optional: {id key = digest} of records that the client has just read and repaired
--
-- Failure: {"drifted", id...}.

local entries = require("rows.entries")
local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local fetch = {}

local request = partition.request

local MOST_BYTES, BYTES_PER_FIELD = records.MOST_BYTES, records.BYTES_PER_FIELD
-- Lua hashes each string that it makes, so records of over this size cost more to join than to send one by one.
local LONG_BYTES = 1200

-- Rechecks a record whose digest did not match, since an entry that a new index has not reached covers fewer fields.
-- Returns its values if they match after all, its id key if the client has a snapshot of it, and otherwise nil.
local function recheck_digest(entry, names, places)
  local id, values = entry[entries.ID], records.read(records.key(entry[entries.ID]), names)
  if values and records.digest(values, #entry, places) == entry[entries.DIGEST] then
    return values
  end
  return values and request.snapshots and request.snapshots[id] == entry[entries.DIGEST] and id or nil
end

local function holds_more(id, values, shown, id_field)
  local known = id_field and 1 or 0
  for i = 1, shown do
    known = known + (values[i] and 1 or 0)
  end
  local has_other_id = id_field and id_field ~= keys.id_text(id)
  return records.reads_whole or has_other_id or redis.call("HLEN", records.key(id)) ~= known
end

-- Returns a MessagePack array, in pieces if it is large, and how many of the rows it accounts for. Each item is
-- a record's values and then its id key, or the id key alone.
function fetch.records(rows, most_bytes)
  local names, shown, options = unpack(request.projection)
  local places, width = records.digest_places(names), #names
  local peek, digest, id_text, prefix = records.peek, records.digest, keys.id_text, partition.prefix
  local decode_first, length = cmsgpack.unpack_limit, #partition.kinds
  local defers, checks_rest = options and options.defers, options and options.checks_rest
  local empty_digest = digest({}, length) -- what a missing record, or a key of another type, gives
  local found, taken, bytes, drifted, size = entries.packed(rows), 0, 0, {}, 0
  local is_timed = records.reads_whole and not request.at_once
  local bytes_per_record = request.at_once and 0 or BYTES_PER_FIELD * width
  script.allot(1)
  while taken < #rows and bytes < (most_bytes or MOST_BYTES) and (not is_timed or script.has_time()) do
    taken = taken + 1
    local _, expected, id = decode_first(found[taken], entries.ID)
    local values = peek(prefix .. id_text(id), names)
    local is_in_doubt = expected == empty_digest or values[width] == nil
    if is_in_doubt or not defers and digest(values, length, places) ~= expected then
      values = recheck_digest({ cmsgpack.unpack(found[taken]) }, names, places)
      drifted[#drifted + 1] = not values and id or nil
    end
    size = 0
    if values and values ~= id then
      for i = 1, width do
        size = size + #(values[i] or "")
      end
      local has_more, last = checks_rest and holds_more(id, values, shown, values[places[1]]), shown + 1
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
    found[taken], bytes = values, records.reads_whole and records.scanned_bytes or bytes + size + bytes_per_record
  end
  if drifted[1] then
    script.fail("drifted", unpack(drifted))
  end
  local kept = most_bytes and size > most_bytes and taken - 1 or taken -- too large to send when it may not be needed
  for i = #rows, kept + 1, -1 do
    found[i] = nil
  end
  if bytes <= LONG_BYTES * taken then
    return cmsgpack.pack(found), taken
  end
  local last_large = size >= MOST_BYTES and kept == taken and table.remove(found)
  for i = #found, 1, -1 do
    found[i + 1] = cmsgpack.pack(found[i])
  end
  found[1] = struct.pack(">BH", 0xdc, kept)
  return last_large and require("rows.large").pack(last_large, found) or found, taken
end

return fetch
