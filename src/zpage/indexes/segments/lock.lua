-- Lets one client at a time look after a segmented index, and takes each of its steps once and in order.
--
-- The holder and the number of the step are a fencing token: a client whose lock has lapsed and been taken can change
-- nothing. The lease of a follower needs no such token, since its repairs are harmless to repeat, and it lives beside
-- the catalog, where a script on a partition could not check it.
--
-- Request fields:
--   position   the index
--   lock      {holder = a name that the client drew, step = 1, 2, 3..., ms = how long it lasts after this step}

local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")

local lock = {}

function lock.now_ms()
  local time = redis.call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function lock.is_held(index)
  return index.state.lock ~= nil and math.abs(lock.now_ms() - index.state.lock.at_ms) < index.state.lock.ms
end

-- Runs `step(index)`, which may decline by returning nil before it writes.
-- Returns {the manifest, its result}, or false if it did not run. A repeated step does not.
function lock.step(step)
  local index, claim = manifest.open(partition.request.position), partition.request.lock
  local held = index.state.lock
  if claim.step == 1 and lock.is_held(index) then
    return false
  elseif claim.step > 1 and not (held and held.holder == claim.holder and held.step == claim.step - 1) then
    return false
  end
  index:expect()
  local result = step(index)
  if result == nil then
    return false
  end
  index.state.lock, claim.at_ms = claim, lock.now_ms()
  index:save()
  if partition.state.sizes[index.position] == 0 then
    partition.save()
  end
  return { index:packed(), result }
end

return lock
