-- The conditions that an operation can put on a record that exists.
--
-- Its fields, all optional:
--   scope     a filter; other records do not exist for it
--   only_if   a filter that the record must pass
--   unfit     with either filter: the positions that it was planned around (see rows/unfit.lua)
--   unindexed   {position = part} for fields of `only_if` that have no index
--   expect    {client, names, values}: what the client read, and built this operation on
--   nested    {places, read}: where the batch has nested models among its `names`, and, by id, the stored texts
--             of those that the client has read and merged into its `values`
--
-- Failures: {"missing"}, {"unmet"}, and {"changed", whether it is this client's turn} when `expect` no longer holds.
-- {"nested"} when the client has to read the nested models, because it might erase a field that it does not know.

local partition = require("rows.partition")
local records = require("storage.records")
local script = require("rows.script")

local guards = {}

local TURN_MS = 250
-- A longer text is left to the client to decode.
local DECODED_BYTES = 100000

local function passes(node, entry, row)
  return require("query.filter.test").passes(node, entry, row)
end

-- A client that loses the race gets the next turn, so a slow one is not starved by faster ones.
local function expect_unchanged(operation, record)
  local turn = partition.home .. "turn:" .. record.id
  local holder = redis.call("GET", turn)
  if holder and holder ~= operation.expect.client then
    script.fail("changed", 0)
  end
  local values = records.read(record.key, operation.expect.names)
  for i, value in ipairs(operation.expect.values) do
    if values[i] ~= value then
      redis.call("SET", turn, operation.expect.client, "PX", TURN_MS)
      script.fail("changed", 1)
    end
  end
  if holder then
    redis.call("DEL", turn)
  end
end

-- Whether an object within `old` has a key that the one in its place within `new` lacks.
local function loses_key(old, new)
  for key, value in pairs(old) do
    local kept = nil
    if type(new) == "table" then
      kept = new[key]
    end
    if kept == nil and type(key) == "string" or type(value) == "table" and loses_key(value, kept) then
      return true
    end
  end
  return false
end

local function might_erase(stored, text)
  if not stored or not text or stored == text then
    return false
  elseif #stored + #text > DECODED_BYTES then
    return true
  end
  script.spend((#stored + #text) / 20)
  local is_old, old = pcall(cjson.decode, stored)
  local is_new, new = pcall(cjson.decode, text)
  return not (is_old and is_new) or type(old) == "table" and loses_key(old, new)
end

-- Where the id stands in the batch.
local function places_of(operation, id)
  if not operation.places_by_id then
    operation.places_by_id = {}
    for at, each in ipairs(operation.ids) do
      operation.places_by_id[each] = script.extend(operation.places_by_id[each] or {}, { at })
    end
  end
  return operation.places_by_id[id]
end

local function expect_nothing_erased(operation, record)
  local read = operation.nested.read[record.id]
  for i, place in ipairs(operation.nested.places) do
    local stored = records.peek(record.key, { operation.names[place] })[1]
    script.spend(2)
    if read and stored ~= read[i] then
      script.fail("nested")
    end
    for _, at in ipairs(read and {} or places_of(operation, record.id)) do
      if might_erase(stored, operation.values[place][at]) then
        script.fail("nested")
      end
    end
  end
end

-- The record's entry must be true, if there is a filter to test it by.
function guards.check(operation, record)
  if partition.state.unfit and (operation.scope or operation.only_if) then
    require("rows.unfit").expect_known(operation.unfit)
  end
  if operation.scope and not passes(operation.scope, record.entry, record.row) then
    script.fail("missing")
  end
  if operation.expect then
    expect_unchanged(operation, record)
  end
  if operation.only_if then
    local entry = setmetatable(operation.unindexed or {}, { __index = record.entry })
    if not passes(operation.only_if, entry, record.row) then
      script.fail("unmet")
    end
  end
  if operation.nested then
    expect_nothing_erased(operation, record)
  end
end

return guards
