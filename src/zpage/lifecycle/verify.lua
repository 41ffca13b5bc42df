-- One step of comparing an index with the entries. A difference is the failure {"damaged", key}.
--
-- Keys and arguments: see rows/partition.lua.
--   position          the index's, or the digest's to check the keys that all indexes share
--   cursor            what the last step returned, or nothing
--   only_duplicates   optional: look only for rows that share a unique value
--
-- Result: {the next cursor or false; state.revision, or false if changes are waiting; how many more items the index
-- has shown than the entries have; the id keys of each group of rows that share a unique value}.
-- If nothing was written meanwhile, those differences must add up to 0.

local bitmap = require("rows.bitmap")
local entries = require("rows.entries")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")

local function verify_shared_keys()
  local state, live = partition.state, partition.key("live")
  partition.assert(bitmap.count(live) == state.rows and state.rows + state.holes == state.extent, live)
  partition.assert(redis.call("HLEN", entries.key) == state.rows, entries.key)
  require("rows.unfit").verify()
end

local function living_ids(rows)
  local ids = {}
  for _, row in ipairs(rows) do
    local entry = entries.get(row)
    ids[#ids + 1] = not lifetimes.has_expired(entry) and entry[entries.ID] or nil
  end
  return ids
end

return partition.read(function(request)
  local kind, duplicates = partition.kinds[request.position], {}
  local verify = kind and require("indexes." .. kind .. ".verify") or verify_shared_keys
  local cursor, surplus, sharing = verify(request.position, request.cursor and cmsgpack.unpack(request.cursor))
  for _, rows in ipairs(sharing or {}) do
    local ids = living_ids(rows)
    duplicates[#duplicates + 1] = ids[2] and ids or nil
  end
  local revision = not partition.state.backlog and partition.state.revision
  return { cursor and cmsgpack.pack(cursor) or false, revision, surplus or 0, duplicates }
end)
