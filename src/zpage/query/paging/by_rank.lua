-- Does the work of select.lua for a query whose matches are runs of one index's members, so that their count and any
-- window of them follow from a few ranks.
--
-- Keys, arguments, result and failures: see select.lua. In place of the filter, schema/routes.py gives:
--   position   the index's, which is an ordered or a compound one
--   backward   whether it is read from its end
--   runs       in order, each one's bounds {start, stop, cut}. The members before `cut` sort no later than the anchor.
--              A bound of false is above every member.
--   by_members optional: the client checks each record against its member, so no entry has to be read. The result
--              then has the members in place of the anchors, in MessagePack, and no notes.
--
-- It fails with {"crowded"} when too many rows are over to leave them out one by one.

local partition = require("rows.partition")

local call, byte, format, sub, max, min = redis.call, string.byte, string.format, string.sub, math.max, math.min

local request = partition.request
local position, is_backward = request.position, request.backward
local members, size = partition.index_base(position) .. "members", nil

-- How many members are read before this bound.
local function rank(bound)
  local below = not bound and size or bound == "" and 0 or call("ZLEXCOUNT", members, "-", "(" .. bound)
  return is_backward and size - below or below
end

-- Replaces each member by the key of its whole id, which is a byte for the length and the digits up to the row's.
-- Most ids are as long as the one before. If some other byte passes for the length, the client's check fails.
local function to_ids(found)
  local length = 0
  for i = 1, #found do
    local member = found[i]
    local stop = -2 - byte(member, -1)
    if byte(member, stop - length) ~= 128 + length then
      length = 1
      while (byte(member, stop - length) or 58) < 58 do
        length = length + 1
      end
    end
    found[i] = sub(member, stop - length, stop)
  end
  return found
end

return partition.read(function()
  local state = partition.state
  size = call("ZCARD", members)
  partition.assert(size == state.sizes[position], members)
  if state.unfit then
    require("rows.unfit").expect_known(request.unfit)
  end
  local runs, total, before, needs_cleanup = request.runs, 0, 0, false
  for _, run in ipairs(runs) do
    run[1], run[2], run[3] = rank(run[1]), rank(run[2]), run[3] ~= nil and rank(run[3]) or 0
  end
  if partition.can_end() then
    runs, needs_cleanup = require("query.paging.living_runs")(runs, rank)
  end
  for _, run in ipairs(runs) do
    total, before = total + max(0, run[2] - run[1]), before + max(0, min(run[3], run[2]) - run[1])
  end

  local skip, found = before + request.skip, {}
  local wanted = request.size + min(skip, 0)
  for _, run in ipairs(runs) do
    local from = run[1] + max(skip, 0)
    local to = min(run[2], from + wanted - #found)
    if from < to then
      local more = call(is_backward and "ZREVRANGE" or "ZRANGE", members, format("%d", from), format("%d", to - 1))
      found = found[1] and require("rows.script").extend(found, more) or more
    end
    skip = from - max(run[1], run[2])
  end

  if not found[1] then
    return { total, before, 0, needs_cleanup, found, false, found }
  elseif request.by_members then
    local packed, records, taken = cmsgpack.pack(found), require("query.paging.fetch")(to_ids(found))
    return { total, before, taken, needs_cleanup, packed, records }
  end
  for i = 1, #found do
    found[i] = sub(found[i], -1 - byte(found[i], -1), -2) + 0
  end
  require("rows.script").notes = request.explain and { "read by rank" }
  return require("query.paging.answer")(found, total, before, needs_cleanup)
end)
