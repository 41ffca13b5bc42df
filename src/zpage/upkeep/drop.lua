#!lua flags=allow-oom
-- One step of dropping a partition. Harmless to repeat.
--
-- Several clients may run the same drop, and a slow one must not touch what comes after it under the same name or
-- prefix. So keys go only while the state has the drop's version, which it loses before the name is freed.
--
-- Keys and arguments: see rows/partition.lua.
--   step "begin"    turns writers away
--        "unlink"   removes `keys`
--        "end"      turns other droppers away
--        "forget"   removes the state
--
-- Replies {"ok", 1}, or {"stale"} from "unlink" when another client has finished this partition.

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
elseif request.step == "forget" and installed <= version + 1 then
  redis.call("DEL", KEYS[1])
elseif request.step == "unlink" and installed ~= version then
  return { "stale" }
elseif request.step == "unlink" then
  for _, key in ipairs(request.keys) do
    redis.call("UNLINK", key)
  end
end
return { "ok", 1 }
