-- Does the work of select.lua for a query that a compound index serves: the matches are runs of its members, so their
-- count and any window of them follow from a few ranks. It is a script of its own, so that it runs few pieces.
--
-- Keys, arguments, result and failures: see select.lua. In place of the filter, schema/compound.py gives:
--   position   the index's
--   backward   whether it is read from its end
--   runs       in order, each one's bounds {start, stop, cut}. The members before `cut` sort no later than the anchor.
--
-- It fails with {"crowded"} when too many rows are over to leave them out one by one.

local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")

local call, format, max, min = redis.call, string.format, math.max, math.min

local request = partition.request
local members, is_backward = partition.index_base(request.position) .. "members", request.backward

-- How many members are read before this bound.
local function rank(bound)
  return call("ZLEXCOUNT", members, is_backward and "[" .. bound or "-", is_backward and "+" or "(" .. bound)
end

-- The ranks of the rows that are over, in order.
local function ranks_over()
  local lifetimes = require("storage.lifetimes")
  local order, rowset = require("indexes.order.members"), require("rows.rowset")
  lifetimes.expect_no_evictions()
  local ranks, count = {}, 0
  for _, span in ipairs(lifetimes.over()) do
    count = count + span.count
    if count > 2 * rowset.few() and not require("query.paging.skipping").applies(count) then
      script.fail("crowded")
    end
    for _, row in ipairs(order.rows(span.index, span.from, span.to)) do
      local entry = entries.get(row)
      local key = require("indexes.compound.members").key(request.position, entry, row)
      ranks[#ranks + 1] = rank(key .. order.ending(entry[entries.ID], row)) - (is_backward and 1 or 0)
      script.spend(3 + #key / 100)
      if script.is_far_over() then
        script.fail("crowded")
      end
    end
  end
  table.sort(ranks)
  return ranks
end

-- The matches, as {from, to} ranks in turn; their count; and how many sort no later than the anchor.
local function find_stretches(over)
  local stretches, total, before = {}, 0, 0
  local function add(from, to, cut)
    if from < to then
      stretches[#stretches + 1], stretches[#stretches + 2] = from, to
      total, before = total + to - from, before + max(0, min(cut, to) - from)
    end
  end
  for _, run in ipairs(request.runs) do
    local from, to, cut = rank(run[1]), rank(run[2]), run[3] and rank(run[3]) or 0
    for _, gone in ipairs(over) do
      if from <= gone and gone < to then
        add(from, gone, cut)
        from = gone + 1
      end
    end
    add(from, to, cut)
  end
  return stretches, total, before
end

local function take(stretches, skip, wanted)
  local rows, byte, sub = {}, string.byte, string.sub
  for at = 1, #stretches, 2 do
    local from = stretches[at] + max(skip, 0)
    local count = min(stretches[at + 1] - from, wanted - #rows)
    if count > 0 then
      local first, last, size = format("%d", from), format("%d", from + count - 1), #rows
      local found = call(is_backward and "ZREVRANGE" or "ZRANGE", members, first, last)
      rows = size == 0 and found or rows
      for i = 1, count do
        rows[size + i] = sub(found[i], -1 - byte(found[i], -1), -2) + 0
      end
    end
    skip = from - stretches[at + 1]
  end
  return rows
end

return partition.read(function()
  partition.assert(call("ZCARD", members) == partition.state.sizes[request.position], members)
  if partition.state.unfit then
    require("rows.unfit").expect_known(request.unfit)
  end
  local over = entries.can_end() and ranks_over() or {}
  local stretches, total, before = find_stretches(over)
  local start = before + request.skip
  local rows = take(stretches, start, request.size + min(start, 0))
  script.notes = request.explain and { rows[1] and "read by rank" or nil }
  return require("query.paging.answer")(rows, total, before, over[1] ~= nil)
end)
