-- Moves rows into, within and out of all the indexes. Changes are staged, then flushed together, so a batch
-- costs a few commands for each index. A row may change only once between flushes.

local bitmap = require("index.bitmap")
local entries = require("index.entries")
local order = require("index.order")
local order_changes = require("index.order_changes")
local partition = require("index.partition")
local posting_changes = require("index.posting_changes")
local postings = require("index.postings")
local script = require("index.script")
local slices = require("index.slices")

local ID, kinds = entries.ID, partition.kinds

local changes = {}

local LIVE = partition.key("live")
local FULL = 0.995 -- the bitmaps widen a little early, so that the postings can follow a few in each script
local ROWS_WHILE_GROWING = 48

local live_words, freed, lowest_freed = {}, 0, math.huge
local is_staged, replaced = false, 0
local backlog -- loaded once something is staged in it
local tags_left = 14 * partition.leaf_size -- how many tags of short lists this script may still change directly

-- Makes sure that no index has lost a key. A batch must know before it writes its first record.
function changes.expect_all()
  for position, kind in ipairs(kinds) do
    if kind == "order" then
      slices.keys(order.open(position))
    elseif kind then
      postings.open(position)
    end
  end
end

local function widen()
  changes.expect_all()
  local state = partition.state
  state.width = state.width + 64 * math.ceil((state.width + 1) / 1024)
  bitmap.widen(LIVE)
  for position, kind in ipairs(kinds) do
    if kind == "order" then
      order_changes.widen(position)
    end
  end
end

-- Whether a batch should end here. At a power of two, Redis doubles the hash table of every index at once, and
-- for a while each new row touches fresh pages of memory in all of them.
function changes.should_pause()
  if backlog and backlog.is_crowded() then
    return true
  end
  local fraction, exponent = math.frexp(partition.state.rows)
  return replaced >= ROWS_WHILE_GROWING and exponent > 16 and fraction < 0.505
end

-- The lowest free slot, which keeps the bitmaps dense.
local function take_slot()
  local state = partition.state
  if state.holes > 0 then
    local slot = redis.call("BITPOS", LIVE, "0", state.first_hole, "-1", "BIT")
    state.holes, state.first_hole = state.holes - 1, slot + 1
    return slot
  end
  if state.slots >= state.width * 8 * FULL then
    widen()
  end
  state.slots = state.slots + 1
  return state.slots - 1
end

local function count_row(slot, sign)
  local word, amount = bitmap.locate(slot)
  live_words[word] = (live_words[word] or 0) + sign * amount
  partition.state.rows = partition.state.rows + sign
end

local function is_much(part)
  if type(part) == "table" then
    tags_left = tags_left - #part
    return tags_left < 0
  end
  return part and #part > entries.LONG_BYTES
end

-- Whether a change of tags goes through the backlog. It must if earlier changes to the slot are waiting there.
local function must_queue(slot, before, after)
  return is_much(before) or is_much(after) or partition.state.tags_wait and require("index.unsettled").has(slot)
end

local function change_terms(position, slot, before, after)
  local staged = posting_changes.stage(position)
  if before == nil and type(after) == "string" then
    return posting_changes.note(staged.added, after, slot)
  end
  local leaving = {}
  if before ~= nil then
    for _, term in ipairs(postings.terms(before)) do
      leaving[term] = true
    end
  end
  if after ~= nil then
    for _, term in ipairs(postings.terms(after)) do
      if not leaving[term] then
        posting_changes.note(staged.added, term, slot)
      end
      leaving[term] = nil
    end
  end
  for term in pairs(leaving) do
    posting_changes.note(staged.removed, term, slot)
    script.spend(6) -- for the search of its list, when the changes are flushed
  end
end

-- Gives the row at `slot` (nil for a new row) the entry `new` (nil to remove the row).
-- `is_newest` promises that its id is above every id that has ever been stored.
function changes.replace(slot, new, is_newest)
  if not is_staged and partition.state.rows > 0 then
    partition.expect(LIVE, entries.key)
  end
  is_staged, replaced = true, replaced + 1
  local old = slot and entries.get(slot)
  slot = slot or take_slot()
  local ending = order.ending((new or old)[ID], slot)
  for position = ID, #kinds do
    local kind, before, after = kinds[position], old and old[position], new and new[position]
    if kind and before == true and after ~= true then
      before = entries.part(old, slot, position)
    end
    if kind and before ~= after then
      if kind == "order" then
        if before then
          order_changes.remove(position, position == ID and ending or before .. ending, slot)
        end
        if after then
          order_changes.add(position, position == ID and ending or after .. ending, slot, is_newest and position == ID)
        end
      elseif kind == "text" or kind == "tags" and must_queue(slot, before, after) then
        backlog = backlog or require("index.backlog")
        backlog.stage(position, slot, old, new)
      else
        change_terms(position, slot, before, after)
      end
    end
  end
  if not old then
    count_row(slot, 1)
  elseif not new then
    count_row(slot, -1)
    freed, lowest_freed = freed + 1, math.min(lowest_freed, slot)
  end
  entries.put(slot, old, new)
  script.spend(10)
end

-- `even_if_idle` works off the backlog although nothing is staged.
function changes.flush(even_if_idle)
  if not (is_staged or even_if_idle) then
    return
  end
  local state = partition.state
  entries.flush()
  bitmap.add_to_words(LIVE, live_words)
  order_changes.flush()
  if backlog or state.backlog then
    require("index.backlog").flush()
  end
  posting_changes.flush()
  state.first_hole = state.holes > 0 and math.min(state.first_hole, lowest_freed) or math.min(state.slots, lowest_freed)
  state.holes, state.writes = state.holes + freed, (state.writes + 1) % 1e12
  if state.rows == 0 and not state.backlog then
    redis.call("DEL", LIVE)
    state.slots, state.holes, state.width = 0, 0, 0
  end
  partition.save()
  live_words, freed, lowest_freed, is_staged = {}, 0, math.huge, false
end

return changes
