-- Which rows are "over": past their deadline, or older than Keep(age=...) allows (see ages.lua).
--
-- Both are a range of an ordered index, so every query leaves them out from the instant it happens, however
-- many there are. Taking them out of the indexes (repair/reclaim.lua) can then wait.

local entries = require("rows.entries")
local keys = require("rows.keys")
local order = require("indexes.order.members")
local partition = require("rows.partition")
local script = require("rows.script")

local lifetimes = {}

function lifetimes.has_expired(entry)
  local deadline = entry[entries.EXPIRY]
  return deadline and keys.less(deadline, keys.of_number(script.now_ms()))
end

local too_old

-- The ranges {low, high} of the sort keys that are no longer kept.
function lifetimes.too_old()
  too_old = too_old or partition.keep_age and require("storage.ages").ranges(script.now_ms()) or {}
  return too_old
end

function lifetimes.is_too_old(entry, row)
  for _, range in ipairs(lifetimes.too_old()) do
    local key = entries.part(entry, row, partition.keep_position)
    if key and keys.less(key, range[2]) and not keys.less(key, range[1]) then
      return true
    end
  end
  return false
end

local function any_has_deadline()
  return partition.state.sizes[entries.EXPIRY] > 0
end

-- The spans of rows that are over, none of them empty.
function lifetimes.over()
  local spans = {}
  local function add(index, from, high)
    local to = order.rank(index, high)
    spans[#spans + 1] = to > from and require("indexes.order.spans").of(index, from, to) or nil
  end
  if any_has_deadline() then
    add(order.open(entries.EXPIRY), 0, keys.of_number(script.now_ms()))
  end
  for _, range in ipairs(lifetimes.too_old()) do
    local index = order.open(partition.keep_position)
    local from = order.rank(index, range[1])
    if from == index.count then
      break
    end
    add(index, from, range[2])
  end
  return spans
end

local function info_value(info, name)
  local _, stop = string.find(info, name, 1, true)
  return stop and string.match(info, "%w+", stop) or ""
end

local function info(...)
  local text = redis.pcall("INFO", ...)
  return type(text) == "string" and text or ""
end

-- A volatile-* policy can drop a record before its deadline, and the only trace is INFO's evicted_keys. That
-- counter can be reset and reach the same value again, so the mark has two more pieces: the replication id, which a
-- restart or a failover changes, and how long the last CONFIG RESETSTAT took.
-- Returns the mark if it has changed since the last sweep, and otherwise false.
function lifetimes.eviction_mark()
  local text = any_has_deadline() and not partition.request.swept and info("memory", "stats", "replication")
  -- A replica evicts nothing itself. Its primary's evictions reach it, and then so does the sweep.
  if not text or text == "" or info_value(text, "role:") == "slave" then
    return false
  end
  local mark = info_value(text, "master_replid:")
  mark = (mark == "" and info_value(info("server"), "run_id:") or mark) .. info_value(text, "evicted_keys:")
  if info_value(text, "maxmemory_policy:") == "volatile" then
    mark = mark .. ":" .. info_value(info("commandstats"), "resetstat:calls=1,usec=")
  end
  return mark ~= partition.state.evicted and mark
end

function lifetimes.expect_no_evictions()
  local mark = lifetimes.eviction_mark()
  if mark then
    script.fail("evicted", mark)
  end
end

-- The set without the rows that are over, and whether there are any to reclaim.
-- If there are, `instead(set, their spans)` is asked for that set first.
function lifetimes.living(set, instead)
  if not partition.can_end() then
    return set, false
  end
  lifetimes.expect_no_evictions()
  local spans = lifetimes.over()
  if not spans[1] then
    return set, false
  end
  local living = instead and instead(set, spans)
  if living then
    return living, true
  end
  local algebra = require("rows.algebra")
  if set.is_everything and not spans[2] then -- so that a count needs no bitmap
    local function to_bitmap()
      return require("rows.rowset").key(algebra.subtract(set, spans[1]))
    end
    return { count = set.count - spans[1].count, to_bitmap = to_bitmap, spans = set.spans }, true
  end
  living = algebra.subtract(set, algebra.unite(spans))
  living.spans = set.spans
  return living, true
end

return lifetimes
