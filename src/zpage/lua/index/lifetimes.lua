-- Which rows are over: past their deadline, or older than the collection keeps (`request.oldest`, a sort key).
--
-- Both are a range of an ordered index, so every query leaves them out from the instant it happens, however
-- many there are. Taking them out of the indexes (reclaim.lua) can then be lazy.

local entries = require("index.entries")
local keys = require("index.keys")
local order = require("index.order")
local partition = require("index.partition")
local script = require("index.script")

local lifetimes = {}

local now_ms

function lifetimes.now_ms()
  if not now_ms then
    local time = redis.call("TIME")
    now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return now_ms
end

function lifetimes.has_expired(entry)
  local deadline = entry[entries.EXPIRY]
  return deadline and keys.less(deadline, keys.of_number(lifetimes.now_ms()))
end

function lifetimes.is_too_old(entry, slot)
  local key = partition.request.oldest and entries.part(entry, slot, partition.keep_position)
  return key and keys.less(key, partition.request.oldest)
end

local function any_has_deadline()
  return partition.state.sizes[entries.EXPIRY] > 0
end

function lifetimes.can_end()
  return any_has_deadline() or partition.request.oldest
end

-- The spans of rows that are over, none of them empty.
function lifetimes.over()
  local spans = {}
  local function add(position, cutoff)
    local index = order.open(position)
    local count = order.rank(index, cutoff)
    spans[#spans + 1] = count > 0 and order.span(index, 0, count) or nil
  end
  if any_has_deadline() then
    add(entries.EXPIRY, keys.of_number(lifetimes.now_ms()))
  end
  if partition.request.oldest then
    add(partition.keep_position, partition.request.oldest)
  end
  return spans
end

-- A volatile-* policy can drop a record before its deadline, and the only trace is a counter in INFO.
local function expect_no_evictions()
  local stats = any_has_deadline() and not partition.request.swept and redis.pcall("INFO", "stats")
  local _, stop = string.find(type(stats) == "string" and stats or "", "evicted_keys:", 1, true)
  local evicted = stop and string.match(stats, "%d+", stop)
  if evicted and evicted ~= partition.state.evicted then
    script.fail("evicted", evicted)
  end
end

-- The set without the rows that are over, and whether there are any to reclaim.
function lifetimes.living(set)
  if not lifetimes.can_end() then
    return set, false
  end
  expect_no_evictions()
  local spans = lifetimes.over()
  if not spans[1] then
    return set, false
  end
  local algebra = require("index.algebra")
  local living = algebra.subtract(set, algebra.unite(spans))
  living.spans = set.spans
  return living, true
end

return lifetimes
