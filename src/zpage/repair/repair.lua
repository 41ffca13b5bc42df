#!lua
-- Corrects entries to what inspect.lua read from the records, and changes no record. Harmless to repeat.
--
-- A row whose entry has changed since is left alone, because a zpage write has corrected it. A record that
-- another program has changed again is indexed as it was read, and its digest goes on showing the drift.
--
-- Keys and arguments: see rows/partition.lua.
--   ids         the records' id keys, all different
--   seen        the digest that each one's entry had, or false
--   digests     the digest of each one's values, or false to take the row out
--   gone        whether each had no record
--   positions, parts, blank   a part for every index (see store.lua)
--   marks       by id key, the positions at which a row is to be marked (see rows/unfit.lua)
--   dry         whether only to compare
--   from        the row to begin with, from 1
--   is_build    whether this is a build or a sync. Those can add any amount, so they stop short of maxmemory, to leave
--               other programs room to write. Any other repair is sent with the allow-oom flag.
--
-- Result: {the row to go on from; the indexes that are due; how many rows differed or, when
-- `dry`, their id keys}.
-- Failure: {"full"}.

local changes = require("indexes.changes")
local entries = require("rows.entries")
local ids = require("storage.ids")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local request = partition.request
local positions, parts = request.positions, request.parts

local function true_entry(at, key)
  local deadline = records.deadline(key)
  if not request.digests[at] or deadline == nil then
    return nil
  end
  local entry = { unpack(request.blank) }
  entry[entries.DIGEST], entry[entries.ID], entry[entries.EXPIRY] = request.digests[at], request.ids[at], deadline
  for i = 1, #positions do
    entry[positions[i]] = parts[i][at]
  end
  local marks = request.marks[request.ids[at]]
  if marks or partition.state.unfit then
    entry.unfit, marks = {}, script.as_set(marks or {})
    for position = 1, #partition.kinds do
      entry.unfit[position] = marks[position] or false
    end
  end
  return entry
end

local function mark_differs(row, new, position)
  return new and new.unfit and new.unfit[position] ~= require("rows.unfit").has(position, nil, row)
end

local function differs(old, row, new)
  if not old or not new or #old ~= #new or old[entries.DIGEST] ~= new[entries.DIGEST] then
    return old or new
  end
  for position, kind in ipairs(partition.kinds) do
    if kind and cmsgpack.pack(entries.part(old, row, position)) ~= cmsgpack.pack(new[position]) then
      return true
    elseif kind and mark_differs(row, new, position) then
      return true
    end
  end
  return false
end

local differed = {}

local function repair_row(at)
  local id = request.ids[at]
  local key, is_newest = records.key(id), ids.is_newest(id)
  local row = not is_newest and ids.row(id) or nil
  local old, new = row and entries.get(row), true_entry(at, key)
  local is_back = request.gone[at] and records.read(key, partition.digested)
  if (old and old[entries.DIGEST] or false) ~= request.seen[at] or is_back then
    return
  elseif differs(old, row, new) then
    local has_run_out = not new and lifetimes.has_expired(old)
    differed[#differed + 1] = not has_run_out and id or nil
    if not request.dry then
      changes.replace(row, new, is_newest)
      if is_newest then
        ids.record(id)
      end
    end
  elseif not request.dry and mark_differs(row, new, entries.DIGEST) then -- no answer depends on this mark
    changes.replace(row, new)
  end
end

if request.is_build and not require("rows.headroom")(0.05) then
  return { "full" }
end
return partition.run(function()
  changes.expect_all()
  local at = request.from
  repeat
    repair_row(at)
    at = at + 1
  until at > #request.ids or changes.should_pause()
  changes.flush()
  return { at, changes.due(), request.dry and differed or #differed }
end)
