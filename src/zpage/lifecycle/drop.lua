#!lua flags=allow-oom
-- One step of dropping a partition. Harmless to repeat.
--
-- Several clients may run the same drop, and a slow one must not touch a later collection with the same name or prefix.
-- So keys are removed only while the state has the drop's version, and that changes before the name is freed.
--
-- Keys and arguments: see rows/partition.lua.
--   step "begin"            turns writers away
--        "unlink_records"   removes those of `ids` that are records, by `listing` (see storage/ownership.lua)
--        "unlink"           removes `keys`
--        "end"              turns other droppers away
--        "forget"           removes the state
--
-- Replies {"ok", how many of `ids` it got through}, or {"stale"} to an unlink when another client has finished this
-- partition.

local partition = require("rows.partition")

local request, version = partition.request, partition.version
local stored = redis.call("GET", KEYS[1])
local installed = stored and cmsgpack.unpack(stored).version or 0

local function install(wanted)
  if installed < wanted then
    partition.state = { version = wanted, generation = 0, rows = 0, last_id = "0" }
    partition.save()
  end
end

if request.step == "begin" then
  install(version)
elseif request.step == "end" then
  install(version + 1)
elseif request.step == "forget" then
  if installed <= version + 1 then
    redis.call("DEL", KEYS[1])
  end
elseif installed ~= version then
  return { "stale" }
elseif request.step == "unlink" then
  for _, key in ipairs(request.keys) do
    redis.call("UNLINK", key)
  end
else
  local is_record, records = require("storage.ownership"), require("storage.records")
  for done, id in ipairs(request.ids) do
    if is_record(id, request.listing) then
      redis.call("UNLINK", records.key(id))
    end
    if done == #request.ids or not require("rows.script").has_time() then
      return { "ok", done }
    end
  end
end
return { "ok", 0 }
