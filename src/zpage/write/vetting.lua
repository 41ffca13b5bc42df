-- What saver.lua has to check, or to add to the entry, in only some collections or for only some batches.
--
-- Failures: those of unique.lua, {"outside"}, {"too_long_for_json", key}, and {"unkept"} for a new record that Keep
-- would judge by a default.

local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local function expect_unique(batch, entry, row)
  for _, position in ipairs(batch.positions) do
    if partition.unique[position] and entry[position] then
      require("write.unique")(position, entry[position], row, batch.scope)
    end
  end
  for position in pairs(partition.compounds or {}) do
    local key = partition.unique[position] and require("indexes.compound.members").new_key(position, entry, row)
    if key then
      require("write.unique")(position, key, row, batch.scope)
    end
  end
end

-- The values that are written fit their indexes, so the row loses those marks (see rows/unfit.lua). It loses them all
-- if another program has deleted the record that it stood for.
local function cleared_marks(batch, exists)
  local marks = {}
  for i = 1, exists and #batch.positions or #partition.kinds do
    marks[exists and batch.positions[i] or i] = false
  end
  return marks
end

return function(batch, at, key, entry, row, exists)
  local kept_by = partition.keep_position
  if not exists and batch.blank and batch.blank[kept_by] and not script.as_set(batch.positions)[kept_by] then
    script.fail("unkept")
  end
  if row and partition.state.unfit then
    entry.unfit = cleared_marks(batch, exists)
  end
  if partition.unique then
    expect_unique(batch, entry, row)
  end
  if batch.scope and not require("query.filter.test").passes(batch.scope, entry, row) then
    script.fail("outside")
  end
  if records.expect_room then
    local others = batch.extras and batch.extras[at][2]
    records.expect_room(key, batch.names, batch.values, at, exists, others, not exists and batch.defaults)
  end
end
