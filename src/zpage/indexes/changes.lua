-- Moves rows into, within and out of all the indexes. Changes are staged, and then flushed: a few rows by row.lua, and
-- more by batch.lua. A row may change only once between flushes.

local entries = require("rows.entries")
local partition = require("rows.partition")
local script = require("rows.script")
local single = require("indexes.row")

local ID, kinds = entries.ID, partition.kinds

local changes = {}

local LIVE = partition.base .. "live"
local FULL = 0.995 -- the bitmaps widen a little early, so that the postings can follow a few in each script
local ROWS_WHILE_GROWING = 48
local FEW_ROWS = 4 -- more rows than this are quicker to write as a batch

local rows, ids, olds, news, newest, count = { nil }, { nil }, {}, { nil }, {}, 0
-- `expected` has the positions of the indexes that are checked. The others have nothing to change.
local expected, staged_ids, are_all_expected, replaced = {}, nil, false, 0

-- Makes sure that no index has lost a key, of those in which the entries differ or, with no entries, of all.
local function expect(old, new)
  local keys, size, checked = { LIVE, entries.key }, partition.state.rows > 0 and replaced == 0 and 2 or 0, nil
  for position = ID, #kinds do
    local kind = kinds[position]
    local is_changed = not (old and new) or old[position] ~= new[position] or kind == "compound"
    if kind and is_changed and not expected[position] then
      checked = checked or { unpack(expected, 1, #kinds) }
      checked[position] = true
      if kind == "order" or kind == "tag" then
        size = single.expect(position, keys, size)
      else
        require("indexes." .. kind .. ".write").expect(position)
      end
    end
  end
  if size > 0 then
    partition.expect(unpack(keys, 1, size))
  end
  expected, are_all_expected = checked or expected, are_all_expected or not (old and new)
end

-- A batch must know that before it writes its first record.
function changes.expect_all()
  if not are_all_expected then
    expect()
  end
end

local function widen()
  local state = partition.state
  state.width = state.width + 64 * math.ceil((state.width + 1) / 1024)
  require("rows.bitmap").widen(LIVE)
  if state.unfit then
    require("rows.unfit").widen()
  end
  for position = ID, #kinds do
    local widen_index = kinds[position] and require("indexes." .. kinds[position] .. ".write").widen
    if widen_index then
      widen_index(position)
    end
  end
end

-- At a power of two, Redis doubles the hash table of every index at once, and for a while each new row touches fresh
-- pages of memory in all of them. This says whether that is so now, or will be within some `more` rows.
function changes.is_growing(more)
  local fraction, exponent = math.frexp(partition.state.rows)
  return exponent > 16 and fraction < 0.505 or exponent >= 16 and partition.state.rows + more >= 2 ^ exponent
end

-- Whether a batch should end here.
function changes.should_pause()
  return replaced >= ROWS_WHILE_GROWING and changes.is_growing(0)
end

-- Takes this many rows at the end, for a caller that writes their entries and indexes itself, and then calls `record`.
function changes.extend(more)
  changes.expect_all()
  local state = partition.state
  while state.extent + more - 1 >= state.width * 8 * FULL do
    widen()
  end
  state.extent, state.rows = state.extent + more, state.rows + more
end

-- Whether the record with this id has a change that is not flushed yet.
function changes.is_staged(id)
  staged_ids = staged_ids or {}
  for i = #staged_ids + 1, count do -- a load never asks, and so never pays for this table
    staged_ids[i], staged_ids[ids[i]] = true, true
  end
  return staged_ids[id]
end

-- Counts the work of taking a row's parts out of the indexes.
local function count_removal(row, old, new)
  local us = 10
  for position = ID, #kinds do
    local before = old[position]
    if kinds[position] == "compound" then
      require("indexes.compound.write").count_removal(position, old, row)
    elseif before and before ~= (new and new[position]) and kinds[position] then
      before = before == true and entries.part(old, row, position) or before
      us = us + (type(before) == "table" and 6 * #before or 2 + #before / 5)
    end
  end
  script.spend(us)
end

-- Gives a row (nil for a new one) the entry `new` (nil to remove it).
-- `is_newest` promises that its id is above every id that has ever been stored.
function changes.replace(row, new, is_newest)
  local state, at, old = partition.state, count + 1, row and entries.get(row)
  if not are_all_expected then
    expect(old, new)
  end
  if old then
    count_removal(row, old, new)
    olds[at], ids[at], state.rows = old, old[ID], state.rows - (new and 0 or 1)
  else
    ids[at], row = new[ID], state.extent
    if state.holes > 0 then -- the lowest free row keeps the bitmaps dense
      row = redis.call("BITPOS", LIVE, "0", state.first_hole, "-1", "BIT")
      state.rows, state.holes, state.first_hole = state.rows + 1, state.holes - 1, row + 1
    else
      changes.extend(1)
    end
  end
  rows[at], news[at], newest[at], count, replaced = row, new, is_newest, at, replaced + 1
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

-- Logs the rows that have changed, and saves the state.
function changes.record(changed, their_ids)
  if changes.log then -- see write/write.lua
    script.extend(changes.log, their_ids)
  end
  if changed[1] or partition.state.extent == 0 then
    require("rows.log").append(changed)
  end
  partition.save()
end

-- `even_if_idle` works off some of the backlog although nothing is staged.
function changes.flush(even_if_idle)
  if count == 0 and not even_if_idle then
    return
  end
  local state = partition.state
  if count > FEW_ROWS or state.backlog then
    require("indexes.batch")(expected, { rows = rows, ids = ids, old = olds, new = news, newest = newest })
  else
    for i = 1, count do
      local left = single.write(rows[i], ids[i], olds[i], news[i])
      if left then
        require("indexes.batch")(left, { rows = { rows[i] }, ids = { ids[i] }, old = { olds[i] }, new = { news[i] } })
      end
    end
  end
  write_entries()
  if state.rows == 0 and not state.backlog then
    redis.call("DEL", LIVE)
    state.extent, state.holes, state.width = 0, 0, 0
  end
  changes.record(rows, ids)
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
