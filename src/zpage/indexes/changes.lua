-- Moves rows into, within and out of all the indexes. Changes are staged, and then flushed: a few rows one by one, and
-- more by batch.lua. A row may change only once between flushes.

local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")

local ID, kinds = entries.ID, partition.kinds

local changes = {}

local LIVE = partition.key("live")
local FULL = 0.995 -- the bitmaps widen a little early, so that the postings can follow a few in each script
local ROWS_WHILE_GROWING = 48
local FEW_ROWS = 4 -- more rows than this are quicker to write as a batch

local rows, ids, olds, news, newest, count = { nil }, { nil }, {}, { nil }, {}, 0
-- `writers` has the writer of each index that is checked. The others have nothing to change.
local writers, staged_ids, are_all_expected, replaced = { unpack(kinds) }, nil, false, 0
for position = 1, #kinds do
  writers[position] = false
end

local function expect(position)
  local writer = require("indexes." .. kinds[position] .. ".write")
  writer.expect(position)
  writers[position] = writer
end

-- Makes sure that no index has lost a key. A batch must know before it writes its first record.
function changes.expect_all()
  for position = ID, are_all_expected and 0 or #kinds do
    if kinds[position] and not writers[position] then
      expect(position)
    end
  end
  are_all_expected = true
end

local function widen()
  local state = partition.state
  state.width = state.width + 64 * math.ceil((state.width + 1) / 1024)
  require("rows.bitmap").widen(LIVE)
  if state.unfit then
    require("rows.unfit").widen()
  end
  for position = ID, #kinds do
    if writers[position] and writers[position].widen then
      writers[position].widen(position)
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
  staged_ids = staged_ids or {}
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
    local is_changed = kinds[position] == "compound" or kinds[position] and before ~= (new and new[position])
    if is_changed and not writers[position] then
      expect(position)
    end
    if kinds[position] == "compound" then
      writers[position].count_removal(position, old, row)
    elseif is_changed then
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
    olds[at], ids[at], state.rows = old, old[ID], state.rows - (new and 0 or 1)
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

-- An index that cannot change a row by itself is given a batch of one.
local function write_row(row, id, old, new)
  local declined
  for position = ID, #kinds do
    local writer, before, after = writers[position], old and old[position], new and new[position]
    if writer and (before ~= after or kinds[position] == "compound") then
      before = before == true and entries.part(old, row, position) or before
      if not writer.row or before ~= after and not writer.row(position, row, id, before, after) then
        declined = declined or {}
        declined[position] = writer
      end
    end
  end
  if declined then
    require("indexes.batch")(declined, { rows = { row }, ids = { id }, old = { old }, new = { new }, newest = {} })
  end
end

local function write_entries()
  local state, words, freed, lowest_freed = partition.state, count > FEW_ROWS and {}, 0, math.huge
  local has_marks = state.unfit
  for i = 1, count do
    local row, old, new = rows[i], olds[i], news[i]
    has_marks = has_marks or new and new.unfit
    if not (old and new) and words then
      local place = row % 32
      local word, amount = (row - place) / 32, 2 ^ (31 - place)
      words[word] = (words[word] or 0) + (new and amount or -amount)
    elseif not (old and new) then
      redis.call("SETBIT", LIVE, string.format("%d", row), new and "1" or "0")
    end
    if not new then
      freed, lowest_freed = freed + 1, math.min(lowest_freed, row)
    end
  end
  if has_marks then
    require("rows.unfit").write(rows, news)
  end
  entries.write(rows, olds, news)
  if words then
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
  if count > FEW_ROWS or state.backlog then
    require("indexes.batch")(writers, { rows = rows, ids = ids, old = olds, new = news, newest = newest })
  else
    for i = 1, count do
      write_row(rows[i], ids[i], olds[i], news[i])
    end
  end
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
  rows, ids, olds, news, newest, count, staged_ids = {}, {}, {}, {}, {}, 0, nil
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
