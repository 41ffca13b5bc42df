-- Adds, replaces or updates a batch of records, in order, and stops at the first that is refused.
--
-- Fields, besides those of saver.lua and guards.lua:
--   mode          "add", "put" or "update"
--   ids           each row's id key, or false for the next automatic id
--   ascends       whether the ids are whole numbers that rise, or all automatic
--   blank         optional: the parts of a new row for the indexes that the batch has none for
--   ttls_ms       optional: each row's lifetime, or false to leave it as it is
--   extras        optional, for a copy: each row's {id field or false, other fields and their values in turn,
--                 {field, TTL in milliseconds}...}
--   skips         optional: the names of the failures that only pass a row over, as a set
--   shown         optional: fields of the record to send back
--
-- Result: {rows passed, rows stored, the last row's id key, its failure or false}.
-- It may pass fewer rows than it was given, and the client then sends the rest again.
-- A row's failures are those of lookup.lua and saver.lua, and {"taken"}.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local ids = require("storage.ids")
local keys = require("rows.keys")
local partition = require("rows.partition")
local records = require("storage.records")
local save = require("write.saver")
local script = require("rows.script")

local ID, EXPIRY, prefix, unpack = entries.ID, entries.EXPIRY, partition.prefix, unpack
local ID_FIELD = { partition.digested[1] }

local no_parts = {}
for position = 1, #partition.kinds do
  no_parts[position] = false
end

-- A load is mostly rows with ids above all before them, which one command can show to be new.
-- Returns their id keys, the ids in decimal and their keys, or nothing unless that holds for the whole batch.
local function all_new(batch)
  local given = batch.ids
  if not batch.ascends or batch.mode == "update" or batch.only_if or given[1] and not ids.is_newest(given[1]) then
    return
  end
  local id_keys, texts, names = given[1] and given or { unpack(given) }, { unpack(given) }, { unpack(given) }
  local text = partition.state.last_id
  for at = 1, #given do
    if given[at] then
      text = string.sub(given[at], 2)
    else
      text = ids.successor(text, 1)
      id_keys[at] = keys.of_whole(text)
    end
    texts[at], names[at] = text, prefix .. text
  end
  if redis.call("EXISTS", unpack(names)) == 0 then
    return id_keys, texts, names
  end
end

-- Keys that other programs put under the prefix are stepped over.
local function next_id()
  while true do
    local id = keys.of_whole(ids.successor(partition.state.last_id, 1))
    if redis.call("EXISTS", prefix .. keys.id_text(id)) == 0 then
      return id
    end
    ids.record(id)
    script.spend(2)
    if not script.has_time() then
      changes.flush() -- or the state would count rows that a transaction then drops
      partition.save()
      script.fail("changed", 1)
    end
  end
end

-- The record with this id, and the entry that its new one starts from.
local function look_up(batch, id)
  local lookup = require("write.lookup")
  local record = lookup.find(id)
  if batch.mode == "update" or batch.only_if or (record.exists and batch.mode == "put") then
    lookup.guard(batch, record)
  end
  if not record.exists then
    return record, { unpack(batch.blank or no_parts) }
  elseif batch.mode == "add" then
    script.fail("taken")
  elseif batch.blank or batch.mode == "update" then
    lookup.expect_true_entry(record)
  end
  local entry = { unpack((batch.blank or batch.mode == "update") and record.entry or no_parts) }
  entry[EXPIRY] = records.deadline(record.key)
  return record, entry
end

return function(batch)
  local state, blank, count = partition.state, batch.blank or no_parts, #batch.ids
  local id_column, ttls_ms, extras = batch.names[1] == ID_FIELD[1] and batch.values[1], batch.ttls_ms, batch.extras
  local new_ids, new_texts, new_keys = all_new(batch)
  local at, stored, id = 0, 0, false

  -- The client cannot know how large the records are that it changes.
  local function is_late()
    return batch.mode == "update" and not script.has_time() or records.reads_whole and script.is_far_over()
  end

  local function store_rest()
    while at < count do
      at = at + 1
      local record, entry, text, key
      if new_ids then
        id, text, key, entry = new_ids[at], new_texts[at], new_keys[at], { unpack(blank) }
      else
        id = batch.ids[at] or next_id()
        record, entry = look_up(batch, id)
        text, key = keys.id_text(id), record.key
      end
      local deadline_ms = ttls_ms and ttls_ms[at] and script.now_ms() + ttls_ms[at]
      if deadline_ms then
        entry[EXPIRY] = keys.of_number(deadline_ms)
      end
      if id_column then -- an adopted record may have an id of its own, which stays
        id_column[at] = extras and extras[at][1] or record and record.exists and records.peek(key, ID_FIELD)[1] or text
      end
      local is_newest = not record or record.is_newest
      entry[ID] = id
      save(batch, at, key, entry, record, is_newest)
      if is_newest then
        state.last_id = text
      end
      if extras then
        records.write_others(key, extras[at][2], extras[at][3])
      end
      if deadline_ms then
        redis.call("PEXPIREAT", key, deadline_ms)
      end
      stored = stored + 1
      if at % 16 == 0 and changes.should_pause() or record and is_late() then
        return
      end
    end
  end

  if count > 1 then
    changes.expect_all()
  end
  local failure
  repeat
    failure = script.attempt(store_rest)
    new_ids = batch.ids[1] and new_ids -- an automatic id that was not used goes to the next row
    local is_skipped = failure and batch.skips and batch.skips[failure[1]]
    failure = not is_skipped and failure
  until not is_skipped or is_late()
  if batch.shown and not failure then
    batch.record = records.read(records.key(id), batch.shown)
  end
  return { failure and at - 1 or at, stored, id, failure }, stored, failure
end
