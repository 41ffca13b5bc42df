-- Gives each index all its staged changes at once (see changes.lua), so that a batch costs a few commands for each.
--
-- An index is given the rows whose part it must change, as a table of columns:
--   rows, ids       their numbers and id keys
--   before, after   their parts: false for no value, and nil where the row is new or goes
--   old, new        their whole entries, or nil
--   newest          true where the id is above every id that has ever been stored
-- A compound index has no part, so it is given every row, with no `before` or `after`.
--
-- Returns a function of the set of positions to write, and of such a table with no `before` or `after`. If all
-- the rows are new, it may have `columns`: their parts by position.

local entries = require("rows.entries")
local partition = require("rows.partition")

-- Leaves out the rows whose part stays as it is.
local function without_same(all)
  local some, size = { rows = {}, ids = {}, before = {}, after = {}, old = {}, new = {}, newest = {} }, 0
  for i = 1, #all.rows do
    local was, now = all.before[i], all.after[i]
    if was ~= now then
      size = size + 1
      some.rows[size], some.ids[size], some.newest[size] = all.rows[i], all.ids[i], all.newest[i]
      some.before[size], some.after[size], some.old[size], some.new[size] = was, now, all.old[i], all.new[i]
    end
  end
  return some
end

-- What the index at a position has to change, or false. It fills `all` with the parts, and most often returns that.
local function changes_of(position, all)
  local rows, olds, news, before, after, same = all.rows, all.old, all.new, all.before, all.after, 0
  if partition.kinds[position] == "compound" then
    return { rows = rows, ids = all.ids, old = olds, new = news }
  elseif all.columns then
    all.after = all.columns[position]
    return all
  elseif not next(olds) then
    for i = 1, #rows do
      after[i] = news[i][position]
    end
    return all
  end
  for i = 1, #rows do
    local old, new = olds[i], news[i]
    local was, now = old and old[position], new and new[position]
    was = was == true and now ~= true and entries.part(old, rows[i], position) or was
    before[i], after[i], same = was, now, was == now and same + 1 or same
  end
  return same < #rows and (same == 0 and all or without_same(all))
end

return function(positions, all)
  all.before, all.after, all.newest = {}, {}, all.newest or {}
  local finish = partition.state.backlog and require("indexes.tag.write").finish -- even if its index was dropped
  for position = entries.ID, #partition.kinds do
    local changed = positions[position] and all.rows[1] and changes_of(position, all)
    if changed then
      finish = require("indexes." .. partition.kinds[position] .. ".write").write(position, changed) or finish
    end
  end
  if finish then
    finish()
  end
end
