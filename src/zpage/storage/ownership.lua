-- Tells the records of a collection that is not adopted from other programs' keys under its prefix, such as
-- `article:stats`. Those must not become records, or a query or Keep could delete them.
--
-- Returns is_record(id key, listing). A record holds its own id, as all that zpage writes do, or is in the `listing`:
-- the members of an index of ids.

local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local ID_FIELD = { partition.digested[1] }

return function(id, listing)
  script.spend(5)
  local listed = redis.pcall("ZLEXCOUNT", listing, "[" .. id, "(" .. id .. "\255") -- a rebuild may find it damaged
  return listed == 1 or records.peek(records.key(id), ID_FIELD)[1] == keys.id_text(id)
end
