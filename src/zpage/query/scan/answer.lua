-- Makes the result of a scan from the filter's matches, if there is a filter. The request's `scan` has:
--
--   positions   the indexes whose parts the client reads
--   since       the revisions of the columns that it keeps (see rows/log.lua)
--   rows        optional, packed: rows whose entries it lacks
--   countable   optional: those positions for which it only needs to know how many matches have each key
--   lacks       whether it lacks a column. It is then sent the entries of all the matches, if they are few.
--   is_cold     whether it does not mean to keep that column either, which makes counting here worth more
--
-- Result: the fields of Answer in reader.py.

local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local asked, sub = partition.request.scan, string.sub

local ENTRIES = partition.key("entries")
-- With more rows than this changed or matching, the client does better to fetch the blocks of its columns.
local MOST_ROWS = 24 * partition.leaf_size

local function packed_rows(set)
  return set.pack and set:pack() or require("rows.packing").pack(rowset.rows(set))
end

-- Adds the parts of these rows that are stored apart from their entries, as {place from 0, position, part}.
-- If the budget ends first, it returns how many rows it did.
local function add_long_parts(long_parts, fields, before, keys)
  for i, field in ipairs(fields) do
    for position, key in pairs(keys) do
      local part = redis.call("HGET", key, field)
      long_parts[#long_parts + 1] = part and { before + i - 1, position, part } or nil
      script.spend(1 + #(part or "") / 400)
    end
    if not script.has_time() then
      return i
    end
  end
end

local function expect_free(field)
  partition.assert(redis.call("GETBIT", partition.key("live"), (struct.unpack("<I4", field))) == 0, ENTRIES)
  return ""
end

-- The stored entries of as many of the first rows as there is time for, with "" for a free row. Also their long parts.
local function read_entries(packed)
  local entries, long_parts, long_keys, count = {}, {}, {}, #packed / 4
  for _, position in ipairs(count > 0 and asked.positions or {}) do
    local key = partition.index_base(position) .. "long"
    long_keys[position] = redis.call("EXISTS", key) == 1 and key or nil
  end
  while #entries < count and (script.has_time() or not entries[1]) do
    local fields, before, bytes = {}, #entries, 0
    for i = 1, math.min(partition.leaf_size, count - before) do
      fields[i] = sub(packed, 4 * (before + i) - 3, 4 * (before + i))
    end
    local stored = redis.call("HMGET", ENTRIES, unpack(fields))
    for i = 1, next(long_keys) and add_long_parts(long_parts, fields, before, long_keys) or #fields do
      local entry = stored[i] or expect_free(fields[i])
      entries[before + i], bytes = entry, bytes + #entry
    end
    script.spend(0.7 * #fields + bytes / 300)
  end
  return entries, long_parts
end

-- Counts the matches by value where that is quicker than the client would be: {position, MessagePack, the cost}.
local function count_by_value(matches, total)
  local counted = {}
  local client_us = not asked.is_cold and 100 + total / 300 or total <= MOST_ROWS and 1.3 * total or math.huge
  for _, position in ipairs(client_us > partition.leaf_size / 2 and asked.countable or {}) do
    local count = require("indexes." .. partition.kinds[position] .. ".count")
    local us = count.estimate_us(matches, position, math.min(client_us, partition.budget_us))
    local counts = us <= client_us and script.has_time(us) and count.by_value(matches, position)
    counted[#counted + 1] = counts and { position, cmsgpack.pack(counts), us } or nil
  end
  return counted
end

return function(matches)
  local state, changes, wanted = partition.state, {}, ""
  script.allot(0.8)
  for i, revision in ipairs(asked.since) do
    local rows, reached = require("rows.log").since(revision)
    changes[i] = rows and { rows, reached } or false
    wanted = reached == state.revision and #rows > #wanted and #rows <= 4 * MOST_ROWS and rows or wanted
  end
  wanted = (asked.rows or "") .. wanted

  local total = matches and rowset.count(matches) or 0
  local counted, listed, bitmap, has_all = total > 0 and count_by_value(matches, total) or {}, false, false, false
  if matches and (total == 0 or #counted == #asked.positions) then
    listed, wanted, has_all = "", "", true
  elseif matches and asked.lacks and total <= MOST_ROWS then
    listed = packed_rows(matches)
    wanted, has_all = listed, true
  elseif matches and rowset.is_listed(matches) then
    listed = packed_rows(matches)
  elseif matches and not (matches.is_everything and state.holes == 0) then
    bitmap = redis.call("GET", rowset.key(matches))
  end
  local entries, long_parts = read_entries(wanted)
  has_all = has_all and #entries == #wanted / 4
  local revision, extent = state.revision, state.extent
  return { revision, extent, total, listed, bitmap, has_all, counted, changes, wanted, entries, long_parts }
end
