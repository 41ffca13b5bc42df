-- Reads the records of a long iteration with the least work for each. Unlike fetch.lua it checks nothing: the client
-- compares the digests (bulk.py), while the server is reading the next batch.
--
-- Request fields:
--   projection  as in fetch.lua, but all the names are sent back
--   bulk        bytes: stop after about this much, and before a record that is larger
--               anchors: whether to send every row's sort keys
--               counts: whether to find out if the records hold fields that are not shown

local entries = require("rows.entries")
local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local BYTES_PER_FIELD = records.BYTES_PER_FIELD

local function holds_more(key, values, shown, id, id_text)
  local known = id and 1 or 0
  for i = 1, shown do
    known = known + (values[i] and 1 or 0)
  end
  return (id and id ~= id_text) or redis.call("HLEN", key) ~= known
end

-- Returns {whether it reached the last match, the last row's sort keys, whether no record holds more, MessagePack}, or
-- false if it cannot read the first row. The MessagePack has the rows' values, id keys, digests and sort keys.
return function(rows, remaining, anchor_of)
  local names, shown = unpack(partition.request.projection)
  local asked, prefix, width = partition.request.bulk, partition.prefix, #names
  local peek, decode_first, id_text = records.peek, cmsgpack.unpack_limit, keys.id_text
  local packed, texts, ids, digests, anchors = entries.packed(rows), {}, {}, {}, {}
  local room, is_plain = asked.bytes, asked.counts and not records.reads_whole
  local id_place = records.digest_places(names)[1]
  script.allot(1)
  for i = 1, #rows do
    local _, digest, id = decode_first(packed[i], entries.ID)
    local text = id_text(id)
    local key = prefix .. text
    local values, size = peek(key, names), BYTES_PER_FIELD * width
    for at = 1, width do
      size = size + #(values[at] or "")
    end
    room = room - size
    if room < 0 or #values < width then
      break
    end
    texts[i], ids[i], digests[i] = values, id, digest
    is_plain = is_plain and not holds_more(key, values, shown, values[id_place], text)
    if records.reads_whole and not script.has_time() then
      break
    end
  end
  local taken = #ids
  if taken == 0 and remaining > 0 then
    return false
  end
  if asked.anchors then
    entries.load({ unpack(rows, 1, taken) })
    for i = 1, taken do
      anchors[i] = anchor_of(rows[i])
    end
  end
  local last = taken > 0 and anchor_of(rows[taken])
  return { taken == remaining, last, is_plain, cmsgpack.pack({ texts, ids, digests, anchors }) }
end
