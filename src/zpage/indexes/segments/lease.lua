-- Lets one client at a time look after a segmented index, and takes each of its steps once and in order.
--
-- Request fields:
--   position   the index
--   lease      {holder = a name that the client drew, step = 1, 2, 3..., ms = how long it lasts after this step}

local manifest = require("indexes.segments.manifest")
local partition = require("rows.partition")

local lease = {}

function lease.now_ms()
  local time = redis.call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function lease.is_held(index)
  return index.state.lease ~= nil and math.abs(lease.now_ms() - index.state.lease.at_ms) < index.state.lease.ms
end

-- Runs `step(index)`, which may decline by returning nil before it writes.
-- Returns {the manifest, its result}, or false if it did not run. A repeated step does not.
function lease.step(step)
  local index, claim = manifest.open(partition.request.position), partition.request.lease
  local held = index.state.lease
  if claim.step == 1 and lease.is_held(index) then
    return false
  elseif claim.step > 1 and not (held and held.holder == claim.holder and held.step == claim.step - 1) then
    return false
  end
  index:expect()
  local result = step(index)
  if result == nil then
    return false
  end
  index.state.lease, claim.at_ms = claim, lease.now_ms()
  index:save()
  if partition.state.sizes[index.position] == 0 then
    partition.save()
  end
  return { index:packed(), result }
end

return lease
