#!lua flags=allow-oom
-- One step of renaming or dropping a field in the records. Harmless to repeat, and it needs next to no memory.
--
-- Keys and arguments: see rows/partition.lua. The layout has a `move`: see storage/forms/moving.lua.
--   ids       id keys of records, all different
--   adopted   whether every record under the prefix is the collection's
--
-- Result: {how many of the ids it got through, those that keep both names}.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local ids = require("storage.ids")
local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local old, _, is_dropped = unpack(partition.move)

-- Removes the field from a record. Unlike a rename, that changes the digest. It also clears the dropped indexes' parts.
local function drop(key, id, row)
  local entry = row and entries.get(row)
  local is_true = entry and records.is_true(entry)
  local had_it = records.move(key, old, false, keys.id_text(id))
  if not entry then
    return
  end
  local cleared = { unpack(entry) }
  if had_it and is_true then
    cleared[entries.DIGEST] = records.digest(records.read(key, partition.digested), #entry)
  end
  local differs = cleared[entries.DIGEST] ~= entry[entries.DIGEST]
  for position = entries.EXPIRY + 1, #entry do
    if entry[position] and not partition.kinds[position] then
      cleared[position], differs = false, true
    end
  end
  if differs then
    changes.replace(row, cleared)
  end
end

local function move(request, id, clashes)
  local key = records.key(id)
  local values = records.read(key, { partition.digested[1] })
  if not values then
    return
  end
  local is_ours = request.adopted or values[1] == keys.id_text(id)
  local row = (is_dropped or not is_ours) and not ids.is_newest(id) and ids.row(id)
  if (is_ours or row) and is_dropped then
    drop(key, id, row)
  elseif (is_ours or row) and not records.rename(key) then
    clashes[#clashes + 1] = id
  end
end

return partition.run(function(request)
  local done, clashes = 0, {}
  repeat
    done = done + 1
    move(request, request.ids[done], clashes)
  until done == #request.ids or not script.has_time()
  changes.flush()
  return { done, clashes }
end)
