-- Reads the records of a page, and makes sure that each still is what its entry says.
--
-- Request fields:
--   projection  {names, shown}: the fields to read, which include every digested field, and how many of them
--               from the first to send back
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

-- Returns a MessagePack array, in pieces if it is large, and how many of the rows it accounts for. Each item is
-- a record's values and then its id key, or the id key alone.
function fetch.records(rows, most_bytes)
  local names, shown = unpack(request.projection)
  local places = records.digest_places(names)
  local peek, digest, id_text, prefix = records.peek, records.digest, keys.id_text, partition.prefix
  local pack, decode_first, length = cmsgpack.pack, cmsgpack.unpack_limit, #partition.kinds
  local empty_digest = digest({}, length) -- what a missing record, or a key of another type, gives
  local packed, kept, taken, bytes, drifted = entries.packed(rows), 0, 0, 0, {}
  local last_large
  local is_timed = records.reads_whole and not request.at_once
  local bytes_per_record = request.at_once and 0 or BYTES_PER_FIELD * #names
  script.allot(1)
  while taken < #rows and bytes < (most_bytes or MOST_BYTES) and (not is_timed or script.has_time()) do
    taken = taken + 1
    local _, expected, id = decode_first(packed[taken], entries.ID)
    local values = peek(prefix .. id_text(id), names)
    if digest(values, length, places) ~= expected or expected == empty_digest then
      values = recheck_digest({ cmsgpack.unpack(packed[taken]) }, names, places)
      drifted[#drifted + 1] = not values and id or nil
    end
    local size = 0
    if values and values ~= id then
      for i = 1, #names do
        size = size + #(values[i] or "")
      end
      for i = #names, shown + 2, -1 do
        values[i] = nil
      end
      values[shown + 1] = id
    end
    bytes = records.reads_whole and records.scanned_bytes or bytes + size + bytes_per_record
    if most_bytes and size > most_bytes then -- too large to send when the client may not need it
      break
    end
    kept = taken
    packed[kept] = size < MOST_BYTES and pack(values) or ""
    last_large = size >= MOST_BYTES and values
  end
  if drifted[1] then
    script.fail("drifted", unpack(drifted))
  end
  local head = struct.pack(">BH", 0xdc, kept)
  if not last_large and bytes <= LONG_BYTES * taken then
    return head .. table.concat(packed, "", 1, kept), taken
  end
  local pieces = { head, unpack(packed, 1, kept) }
  return last_large and require("rows.large").pack(last_large, pieces) or pieces, taken
end

return fetch
