-- Moves rows into, within and out of all the indexes. Changes are staged, then flushed together, so a batch
-- costs a few commands for each index. A row may change only once between flushes.
--
-- An index is given the rows whose part it must change, as a table of columns:
--   rows, ids       their numbers and id keys
--   before, after   their parts: false for no value, and nil where the row is new or goes
--   old, new        their whole entries, or nil
--   newest          true where the id is above every id that has ever been stored
-- A compound index has no part, so it is given every row, with no `before` or `after`.

local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")

local ID, kinds = entries.ID, partition.kinds

local changes = {}

local LIVE = partition.key("live")
local FULL = 0.995 -- the bitmaps widen a little early, so that the postings can follow a few in each script
local ROWS_WHILE_GROWING = 48

local rows, ids, olds, news, newest, count, has_old = {}, {}, {}, {}, {}, 0, false
-- `expected` has the writer of each index that is checked. The others have nothing to change.
local staged_ids, expected, are_all_expected, replaced = {}, {}, false, 0

local function writer(position)
  return require("indexes." .. kinds[position] .. ".write")
end

local function expect(position)
  if not expected[position] then
    expected[position] = writer(position)
    expected[position].expect(position)
  end
end

-- Makes sure that no index has lost a key. A batch must know before it writes its first record.
function changes.expect_all()
  for position = ID, are_all_expected and 0 or #kinds do
    if kinds[position] then
      expect(position)
    end
  end
  are_all_expected = true
end

local function widen()
  changes.expect_all()
  local state = partition.state
  state.width = state.width + 64 * math.ceil((state.width + 1) / 1024)
  require("rows.bitmap").widen(LIVE)
  if state.unfit then
    require("rows.unfit").widen()
  end
  for position = ID, #kinds do
    if kinds[position] and writer(position).widen then
      writer(position).widen(position)
    end
  end
end

-- Whether a batch should end here. At a power of two, Redis doubles the hash table of every index at once, and
-- for a while each new row touches fresh pages of memory in all of them.
function changes.should_pause()
  local fraction, exponent = math.frexp(partition.state.rows)
  return replaced >= ROWS_WHILE_GROWING and exponent > 16 and fraction < 0.505
end

-- Whether the record with this id has a change that is not flushed yet.
function changes.is_staged(id)
  for i = #staged_ids + 1, count do -- a load never asks, and so never pays for this table
    staged_ids[i], staged_ids[ids[i]] = true, true
  end
  return staged_ids[id]
end

-- Checks the indexes that a change to a row touches, and counts the work of taking its parts out of them.
local function expect_changed(row, old, new)
  script.spend(10)
  for position = ID, #kinds do
    local before = old[position]
    if kinds[position] == "compound" then
      expect(position)
      expected[position].count_removal(position, old, row)
    elseif before ~= (new and new[position]) and kinds[position] then
      expect(position)
      before = entries.part(old, row, position)
      script.spend(type(before) == "table" and 6 * #before or before and 2 + #before / 5 or 0)
    end
  end
end

-- Gives a row (nil for a new one) the entry `new` (nil to remove it).
-- `is_newest` promises that its id is above every id that has ever been stored.
function changes.replace(row, new, is_newest)
  if replaced == 0 and partition.state.rows > 0 then
    partition.expect(LIVE, entries.key)
  end
  local state, at = partition.state, count + 1
  if row then
    local old = entries.get(row)
    expect_changed(row, old, new)
    has_old, olds[at], ids[at], state.rows = true, old, old[ID], state.rows - (new and 0 or 1)
  else
    if not are_all_expected then
      changes.expect_all()
    end
    if state.holes > 0 then -- the lowest free row keeps the bitmaps dense
      row = redis.call("BITPOS", LIVE, "0", state.first_hole, "-1", "BIT")
      state.holes, state.first_hole = state.holes - 1, row + 1
    else
      row = state.extent
      if row >= state.width * 8 * FULL then
        widen()
      end
      state.extent = row + 1
    end
    ids[at], state.rows = new[ID], state.rows + 1
  end
  rows[at], news[at], newest[at], count, replaced = row, new, is_newest, at, replaced + 1
end

-- Leaves out the rows whose part stays as it is.
local function without_same(all)
  local some, size = { rows = {}, ids = {}, before = {}, after = {}, old = {}, new = {}, newest = {} }, 0
  for i = 1, count do
    local was, now = all.before[i], all.after[i]
    if was ~= now then
      size = size + 1
      some.rows[size], some.ids[size], some.newest[size] = rows[i], ids[i], newest[i]
      some.before[size], some.after[size], some.old[size], some.new[size] = was, now, olds[i], news[i]
    end
  end
  return some
end

-- What the index at a position has to change, or false. It fills `all` with the parts, and most often returns that.
local function changes_of(position, all)
  local before, after, same = all.before, all.after, 0
  if kinds[position] == "compound" then
    return { rows = rows, ids = ids, old = olds, new = news }
  elseif not has_old then
    for i = 1, count do
      after[i] = news[i][position]
    end
    return all
  end
  for i = 1, count do
    local old, new = olds[i], news[i]
    local was, now = old and old[position], new and new[position]
    was = was == true and now ~= true and entries.part(old, rows[i], position) or was
    before[i], after[i], same = was, now, was == now and same + 1 or same
  end
  return same < count and (same == 0 and all or without_same(all))
end

local function write_indexes()
  local all = { rows = rows, ids = ids, before = {}, after = {}, old = olds, new = news, newest = newest }
  local finish = partition.state.backlog and require("indexes.tag.write").finish -- even if its index was dropped
  for position = ID, #kinds do
    local changed = expected[position] and count > 0 and changes_of(position, all)
    if changed then
      expected[position].write(position, changed)
      finish = finish or expected[position].finish
    end
  end
  if finish then
    finish()
  end
end

local function write_entries()
  local state, words, freed, lowest_freed = partition.state, {}, 0, math.huge
  local has_marks = state.unfit
  for i = 1, count do
    local row, old, new = rows[i], olds[i], news[i]
    has_marks = has_marks or new and new.unfit
    if not (old and new) then
      local place = row % 32
      local word, amount = (row - place) / 32, 2 ^ (31 - place)
      words[word] = (words[word] or 0) + (new and amount or -amount)
    end
    if not new then
      freed, lowest_freed = freed + 1, math.min(lowest_freed, row)
    end
  end
  if has_marks then
    require("rows.unfit").write(rows, news)
  end
  entries.write(rows, olds, news)
  if next(words) then
    require("rows.add_to_words")(LIVE, words)
  end
  state.first_hole = math.min(state.holes > 0 and state.first_hole or state.extent, lowest_freed)
  state.holes = state.holes + freed
end

-- `even_if_idle` works off some of the backlog although nothing is staged.
function changes.flush(even_if_idle)
  if count == 0 and not even_if_idle then
    return
  end
  local state = partition.state
  write_indexes()
  write_entries()
  if changes.log then -- see write/write.lua
    script.extend(changes.log, ids)
  end
  if state.rows == 0 and not state.backlog then
    redis.call("DEL", LIVE)
    state.extent, state.holes, state.width = 0, 0, 0
  end
  if count > 0 or state.extent == 0 then
    require("rows.log").append(rows)
  end
  partition.save()
  rows, ids, olds, news, newest, count, has_old, staged_ids = {}, {}, {}, {}, {}, 0, false, {}
end

-- The {position, detail} of each index that has work for the client.
function changes.due()
  local due = {}
  for position, detail in pairs(partition.due) do
    due[#due + 1] = { position, detail }
  end
  return due
end

return changes
