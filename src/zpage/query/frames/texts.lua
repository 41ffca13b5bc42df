#!lua flags=no-writes
-- Reads the fields that a frame cannot take from the index, with the least work for each record.
--
-- Keys and arguments: see rows/partition.lua.
--   ids     the ends of the records' key names
--   names   the fields
--
-- Result: MessagePack with the texts of each of the first records in turn, and false where one is absent.

local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

return partition.run(function(request)
  local ids, names, peek, prefix = request.ids, request.names, records.peek, partition.prefix
  local texts, count, width, bytes = {}, 0, #names, 0
  for i = 1, #ids do
    local values = peek(prefix .. ids[i], names)
    for at = 1, width do
      local text = values[at] or false
      texts[count + at], bytes = text, text and bytes + #text or bytes
    end
    count = count + width
    if bytes > records.MOST_BYTES / 2 or records.reads_whole and not script.has_time() then
      break
    end
  end
  return cmsgpack.pack(texts)
end)
