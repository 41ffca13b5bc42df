-- Cuts the rows that are over (see storage/lifetimes.lua) out of the runs of by_rank.lua, whose bounds are ranks here.
--
-- Returns a function of the runs, and of the function that gives a member's rank. That returns the new runs, and
-- whether any row is over. It fails with {"crowded"} when there are too many to leave them out one by one.

local entries = require("rows.entries")
local lifetimes = require("storage.lifetimes")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")

local position, is_backward = partition.request.position, partition.request.backward

-- What a row's member begins with, or false if it has none.
local function key_of(entry, row)
  if partition.kinds[position] == "compound" then
    return require("indexes.compound.members").key(position, entry, row)
  end
  return position == entries.ID and "" or entries.part(entry, row, position)
end

local function ranks_over(spans, rank)
  local ranks, count = {}, 0
  for _, span in ipairs(spans) do
    count = count + span.count
    if count > 2 * require("rows.rowset").few() and not require("query.paging.skipping").applies(count) then
      script.fail("crowded")
    end
    for _, row in ipairs(order.rows(span.index, span.from, span.to)) do
      local entry = entries.get(row)
      local key = key_of(entry, row)
      if key then
        ranks[#ranks + 1] = rank(key .. order.ending(entry[entries.ID], row)) - (is_backward and 1 or 0)
        script.spend(3 + #key / 100)
      end
      if script.is_far_over() then
        script.fail("crowded")
      end
    end
  end
  table.sort(ranks)
  return ranks
end

return function(runs, rank)
  lifetimes.expect_no_evictions()
  local spans, living = lifetimes.over(), {}
  local over = ranks_over(spans, rank)
  for _, run in ipairs(runs) do
    local from, to, cut = unpack(run)
    for _, gone in ipairs(over) do
      if from <= gone and gone < to then
        living[#living + 1], from = { from, gone, cut }, gone + 1
      end
    end
    living[#living + 1] = { from, to, cut }
  end
  return living, spans[1] ~= nil
end
