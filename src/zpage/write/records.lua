-- Finding, guarding and saving one record: the steps that the writing scripts share.
--
-- Request fields: see receipts.lua, lifetimes.lua and guards.lua.
--
-- Failures: those of guards.lua, {"wrong_type", key, type}, {"outside"}, {"duplicate", position, owner's id},
-- and {"drifted", id...} when an entry must be mended first.

local changes = require("storage.changes")
local entries = require("rows.entries")
local hashes = require("storage.hashes")
local ids = require("storage.ids")
local keys = require("rows.keys")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local receipts = require("write.receipts")
local rowset = require("rows.rowset")
local script = require("rows.script")

local request, kinds = partition.request, partition.kinds

local records = {}

local SPARE_RECLAIMS = 16

-- The ids and unique values that staged changes involve. Meeting one again calls for a flush.
local involved = {}

local function settle()
  changes.flush()
  involved = {}
end

local function involve(name)
  if involved[name] then
    settle()
  end
  involved[name] = true
end

local function is_reclaimed(row)
  return lifetimes.can_end() and require("repair.reclaim").if_over(row)
end

-- Returns {id, id_text, key, is_newest, exists, row, entry}. Somebody else may have deleted a row's hash.
function records.find(id)
  involve(id)
  local text = keys.id_text(id)
  local record = { id = id, id_text = text, key = partition.prefix .. text, is_newest = ids.is_newest(id) }
  if not record.is_newest then
    local row = ids.row(id)
    if row and is_reclaimed(row) then
      row = ids.row(id)
    end
    record.row, record.entry = row, row and entries.get(row)
  end
  if record.row or redis.call("EXISTS", record.key) == 1 then
    local kind = redis.call("TYPE", record.key).ok
    record.exists = kind == "hash" or kind ~= "none" and script.fail("wrong_type", record.key, kind)
  end
  return record
end

-- The record's indexed values as they are stored.
local function stored_values(record)
  if record.exists and not record.values then
    record.values = hashes.read(record.key, partition.digested)
  end
  return record.values
end

function records.expect_true_entry(record)
  if not (record.entry and #record.entry == #kinds and hashes.is_true(record.entry, stored_values(record))) then
    script.fail("drifted", record.id)
  end
end

-- Fails unless the record exists for this request and meets its conditions.
function records.guard(record)
  if not record.exists then
    script.fail("missing")
  end
  if request.scope or request.only_if then
    records.expect_true_entry(record)
  end
  if request.scope or request.only_if or request.expect or request.nested then
    require("write.guards").check(record)
  end
end

local function expect_free(record, position, term)
  involve(position .. ":" .. term)
  local holders = rowset.rows(postings.sets(position, { term })[1])
  for _, row in ipairs(holders) do
    if row == record.row then
      return
    end
  end
  local row = holders[1]
  if not row then
    return
  end
  local holder = entries.get(row)
  local id = holder[entries.ID]
  if involved[id] or is_reclaimed(row) then
    settle()
    return expect_free(record, position, term)
  elseif not hashes.is_true(holder) then
    script.fail("drifted", id)
  end
  script.fail("duplicate", position, not request.scope and id) -- under a scope, the owner may be a secret
end

-- Prepares to save rows of a batch, which has one column for each field it writes and each index it changes:
-- {names, values = columns, positions, parts = columns}. A false value removes the field.
-- Returns save(record, row, entry): `entry` is changed in place, and holds the parts that stay as they are.
function records.saver(batch)
  local names, values, positions, parts = batch.names, batch.values, batch.positions, batch.parts
  local places = hashes.digest_places(names)
  local digested, written = {}, {}

  return function(record, row, entry)
    entry[entries.ID] = record.id
    for i = 1, #positions do
      local position, part = positions[i], parts[i][row]
      entry[position] = part
      if part and partition.unique[position] then
        expect_free(record, position, part)
      end
    end
    if request.scope and not require("query.filter.test").passes(request.scope, entry, record.row) then
      script.fail("outside")
    end
    local stored = stored_values(record)
    for i = 1, #places do
      if places[i] then
        digested[i] = values[places[i]][row]
      else
        digested[i] = stored and stored[i]
      end
    end
    entry[entries.DIGEST] = hashes.digest(digested, #kinds)
    changes.replace(record.row, entry, record.is_newest)
    involved[record.id] = true -- again, in case a unique value called for a flush

    local count, absent = 0, nil
    for i = 1, #names do
      local value = values[i][row]
      if value then
        written[count + 1], written[count + 2], count = names[i], value, count + 2
      elseif record.exists then
        absent = absent or {}
        absent[#absent + 1] = names[i]
      end
    end
    -- HSET clears a field's own TTL. A copy brings its own.
    local field_ttls = record.exists and not batch.extras and require("storage.field_ttls")
    local deadlines = field_ttls and field_ttls.read("HPEXPIRETIME", record.key, names)
    script.call("HSET", record.key, written, count)
    if deadlines then
      field_ttls.write("HPEXPIREAT", record.key, deadlines)
    end
    if absent then
      script.call("HDEL", record.key, absent)
    end
    if record.is_newest then
      partition.state.last_id = record.id_text
    end
  end
end

-- Runs a writing script. Its result is {what is owed to cleanup.lua or false, what `main` returned}.
-- `main` may also return how many rows it added: at least as many that are over are then reclaimed.
function records.write(main)
  return receipts.once(function()
    return partition.run(function()
      local result, added = main(request)
      changes.flush()
      local _, owed
      if lifetimes.can_end() or partition.keep_count or partition.state.backlog then
        _, owed = script.attempt(function()
          return require("repair.reclaim").some(added or 0, SPARE_RECLAIMS)
        end)
      end
      return { (owed or next(partition.due)) and { owed or false, changes.due() } or false, result }
    end)
  end)
end

return records
