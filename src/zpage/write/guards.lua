-- The conditions that a request can put on a record that exists.
--
-- Request fields, all optional:
--   scope     a filter; other records do not exist for this request
--   only_if   a filter that the record must pass
--   unindexed   {position = part} for fields of `only_if` that have no index
--   expect    {client, names, values}: what the client read, and built this request on
--   nested    {places, read}: where the batch has nested models among its `names`, and, by id, the stored texts
--             of those that the client has read and merged into its `values`
--
-- Failures: {"missing"}, {"unmet"}, and {"changed", whether it is this client's turn} when `expect` no longer holds.
-- {"nested"} when the client has to read the nested models, because it might erase a field that it does not know.

local hashes = require("storage.hashes")
local partition = require("rows.partition")
local script = require("rows.script")

local request = partition.request

local guards = {}

local TURN_MS = 250
-- A longer text is left to the client to decode.
local DECODED_BYTES = 100000

local function passes(node, entry, row)
  return require("query.filter.test").passes(node, entry, row)
end

-- A client that loses the race gets the next turn, so a slow one is not starved by faster ones.
local function expect_unchanged(record)
  local turn = partition.home .. "turn:" .. record.id
  local holder = redis.call("GET", turn)
  if holder and holder ~= request.expect.client then
    script.fail("changed", 0)
  end
  local values = hashes.read(record.key, request.expect.names)
  for i, value in ipairs(request.expect.values) do
    if values[i] ~= value then
      redis.call("SET", turn, request.expect.client, "PX", TURN_MS)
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

local rows_by_id

local function rows_of(id)
  if not rows_by_id then
    rows_by_id = {}
    for row, each in ipairs(request.ids) do
      rows_by_id[each] = rows_by_id[each] or {}
      table.insert(rows_by_id[each], row)
    end
  end
  return rows_by_id[id]
end

local function expect_nothing_erased(record)
  local read = request.nested.read[record.id]
  for i, place in ipairs(request.nested.places) do
    local stored = redis.call("HGET", record.key, request.names[place])
    script.spend(2)
    if read and stored ~= read[i] then
      script.fail("nested")
    end
    for _, row in ipairs(read and {} or rows_of(record.id)) do
      if might_erase(stored, request.values[place][row]) then
        script.fail("nested")
      end
    end
  end
end

-- The record's entry must be true, if there is a filter to judge it by.
function guards.check(record)
  if request.scope and not passes(request.scope, record.entry, record.row) then
    script.fail("missing")
  end
  if request.expect then
    expect_unchanged(record)
  end
  if request.only_if then
    local entry = setmetatable(request.unindexed or {}, { __index = record.entry })
    if not passes(request.only_if, entry, record.row) then
      script.fail("unmet")
    end
  end
  if request.nested then
    expect_nothing_erased(record)
  end
end

return guards
