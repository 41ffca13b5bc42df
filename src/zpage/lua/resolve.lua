#!lua flags=allow-oom
-- One step of working out a filter that is too long for a single script. The client keeps what it learns,
-- and gives it back as a "known" node, so nothing stays on the server between steps.
--
-- Keys and arguments: see index/partition.lua.
--   filter   see index/filter.lua
--   from     the slot to go on from, when rows have to be checked one by one
--
-- Result: {"bits", a bitmap of all the matches}, or {"slots", some matches, the next `from` or false}.
-- Failure: {"too_long"} when the filter has to be split further.

local bitmap = require("index.bitmap")
local filter = require("index.filter")
local judge = require("index.judge")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local ROWS_AT_ONCE = 32

return partition.read(function(request)
  local set, doubt = filter.candidates(request.filter)
  if not doubt and not rows.is_listed(set) then
    return { "bits", redis.call("GET", rows.key(set)) }
  elseif not doubt or set.count == 0 then
    return { "slots", rows.slots(set), false }
  end

  local key, from, matches = rows.key(set), request.from, {}
  script.allot(0.8)
  while from and script.has_time() do
    local slots
    slots, from = bitmap.slots(key, from, ROWS_AT_ONCE)
    for first = 1, #slots, ROWS_AT_ONCE do
      local last = math.min(first + ROWS_AT_ONCE - 1, #slots)
      script.extend(matches, judge.sift({ unpack(slots, first, last) }, doubt))
      if last < #slots and not script.has_time() then
        from = slots[last + 1]
        break
      end
    end
  end
  return { "slots", matches, from or false }
end)
