-- The conditions that a request can put on a record that exists.
--
-- Request fields, all optional:
--   scope     a filter; other records do not exist for this request
--   only_if   a filter that the record must pass
--   witness   {position = part} for fields of `only_if` that have no index
--   expect    {client, names, values}: what the client read, and built this request on
--
-- Failures: {"missing"}, {"unmet"}, and {"changed", whether it is this client's turn} when `expect` no longer holds.

local hashes = require("index.hashes")
local partition = require("index.partition")
local script = require("index.script")

local request = partition.request

local guards = {}

local TURN_MS = 250

local function passes(node, entry, slot)
  return require("index.judge").passes(node, entry, slot)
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

-- The record's entry must be true, if there is a filter to judge it by.
function guards.check(record)
  if request.scope and not passes(request.scope, record.entry, record.slot) then
    script.fail("missing")
  end
  if request.expect then
    expect_unchanged(record)
  end
  if request.only_if then
    local entry = setmetatable(request.witness or {}, { __index = record.entry })
    if not passes(request.only_if, entry, record.slot) then
      script.fail("unmet")
    end
  end
end

return guards
