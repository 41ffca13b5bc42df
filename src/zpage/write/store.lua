#!lua
-- Adds, replaces or updates a batch of records, in order, and stops at the first that is refused.
--
-- Keys, arguments and shared request fields: see rows/partition.lua and write/records.lua.
--   mode            "add", "put" or "update"
--   ids             each row's id key, or false for the next automatic id
--   names, values, positions, parts   the batch (see records.saver)
--   blank           the entry of a new row before the batch's parts go in
--   is_whole        whether the batch has a part for every index
--   ttls_ms         optional: each row's lifetime, or false to leave it as it is
--   extras          optional, for a copy: each row's {id field or false, other fields and their values in turn,
--                   {field, TTL in milliseconds}...}
--   skips_taken     optional: pass over rows whose id or unique value is taken
--   shown           optional: fields of the last record to send back
--
-- Result: {rows passed, rows stored, the last row's id key, its failure or false}, then the `shown` values.
-- It may pass fewer rows than it was given, and the client then sends the rest again.
-- A row's failures are those of write/records.lua, and {"taken"}.

local changes = require("storage.changes")
local entries = require("rows.entries")
local hashes = require("storage.hashes")
local ids = require("storage.ids")
local keys = require("rows.keys")
local lifetimes = require("storage.lifetimes")
local partition = require("rows.partition")
local records = require("write.records")
local script = require("rows.script")

local request = partition.request
local save = records.saver(request)
local last_id, shown = false, nil

-- Keys that other programs put under the prefix are stepped over.
local function next_id()
  while true do
    local id = keys.of_whole(ids.successor(partition.state.last_id, 1))
    if redis.call("EXISTS", hashes.key(id)) == 0 then
      return id
    end
    ids.record(id)
    script.spend(2)
    if not script.has_time() then
      partition.save()
      script.fail("changed", 1)
    end
  end
end

local function starting_entry(record)
  if request.mode == "update" or request.only_if or (record.exists and request.mode == "put") then
    records.guard(record)
  end
  if not record.exists then
    return { unpack(request.blank) }
  elseif request.mode == "add" then
    script.fail("taken")
  elseif not request.is_whole then
    records.expect_true_entry(record)
  end
  local entry = { unpack(request.is_whole and request.blank or record.entry) }
  entry[entries.EXPIRY] = hashes.deadline(record.key)
  return entry
end

local function store_row(row)
  last_id = request.ids[row] or next_id()
  local record = records.find(last_id)
  local entry = starting_entry(record)
  local deadline_ms = request.ttls_ms and request.ttls_ms[row] and lifetimes.now_ms() + request.ttls_ms[row]
  if deadline_ms then
    entry[entries.EXPIRY] = keys.of_number(deadline_ms)
  end
  local extra = request.extras and request.extras[row]
  if extra and extra[1] then
    request.values[1][row] = extra[1]
  elseif request.names[1] == "id" then -- an adopted hash may have an id of its own, which stays
    request.values[1][row] = record.exists and redis.call("HGET", record.key, "id") or record.id_text
  end
  save(record, row, entry)
  if extra then
    script.call("HSET", record.key, extra[2])
    require("storage.field_ttls").write("HPEXPIRE", record.key, extra[3])
  end
  if deadline_ms then
    redis.call("PEXPIREAT", record.key, deadline_ms)
  end
  shown = request.shown and hashes.read(record.key, request.shown)
end

local function store_rows()
  if #request.ids > 1 then
    changes.expect_all()
  end
  local stored = 0
  for row = 1, #request.ids do
    local failure = script.attempt(store_row, row)
    if not failure then
      stored = stored + 1
    elseif not (request.skips_taken and (failure[1] == "taken" or failure[1] == "duplicate")) then
      return { row - 1, stored, last_id, failure }, stored
    end
    if changes.should_pause() then
      return { row, stored, last_id, false }, stored
    end
  end
  return { #request.ids, stored, last_id, false }, stored
end

local reply = records.write(store_rows)
-- Outside the receipt, so that no copy of the record is kept there. A repeated write reads it again.
if request.shown and reply[1] == "ok" then
  reply[3] = shown or hashes.read(hashes.key(request.ids[1]), request.shown)
end
return reply
