#!lua flags=allow-oom
-- Counts the rows that match a filter and takes a window of them in order, all at one instant.
--
-- Keys and arguments: see index/partition.lua.
--   filter      see index/filter.lua
--   sorts       a list of {position, descending} that ends with the id
--   anchor      optional: a key, or false, for each sort. The window is placed relative to it.
--   skip, size  the window: `size` rows, starting `skip` rows after the anchor (before it, if negative)
--   names       optional: the fields to read. They include every digested field.
--   shown       how many of `names`, from the first, to send back
--   snapshots   optional: {id key = digest} of records that the client has just read and mended
--   oldest, swept   see index/lifetimes.lua
--   explain     optional: report the short cuts taken
--
-- Result: {total, rows up to the anchor, rows taken, whether tidy.lua has work, anchors, records, notes}.
-- `anchors` has the sort keys of every row taken or, with `names`, of the last. A record is its values and
-- then its id key, or the id key alone when the client's snapshot stands in. Large records end a window early.
-- Failures: {"too_long"}, {"evicted", count}, and {"drifted", id...} when records differ from their entries.

local entries = require("index.entries")
local filter = require("index.filter")
local hashes = require("index.hashes")
local lifetimes = require("index.lifetimes")
local paging = require("index.paging")
local partition = require("index.partition")
local rows = require("index.rows")
local script = require("index.script")

local request = partition.request

local MOST_BYTES, BYTES_PER_FIELD = 2 * 1024 * 1024, 100 -- a short field costs about as much as 100 bytes

local function anchor_of(slot)
  local entry, anchor = entries.get(slot), {}
  for level, sort in ipairs(request.sorts) do
    anchor[level] = entries.part(entry, slot, sort[1])
  end
  return anchor
end

-- Returns the records, and how many of the slots they account for.
local function read_records(slots)
  local loaded, names, shown = entries.load(slots), request.names, request.shown
  local places, snapshots = hashes.digest_places(names), request.snapshots or {}
  local must_retest = request.filter[1] == "known" -- worked out in steps, so a row may have changed since
  local records, drifted, bytes, taken = {}, {}, 0, 0
  while taken < #slots and bytes < MOST_BYTES do
    taken = taken + 1
    local entry = loaded[slots[taken]]
    local id = entry[entries.ID]
    local values, size = hashes.read(hashes.key(id), names)
    if values and hashes.digest(values, #entry, places) == entry[entries.DIGEST] then
      bytes, values[shown + 1] = bytes + size + BYTES_PER_FIELD * #names, id
      for i = #names, shown + 2, -1 do
        values[i] = nil
      end
    elseif values and snapshots[id] == entry[entries.DIGEST] then
      values = id
    else
      drifted[#drifted + 1] = id
    end
    if not must_retest or filter.test(request.filter, entry, slots[taken]) then
      records[#records + 1] = values
    end
  end
  if drifted[1] then
    script.fail("drifted", unpack(drifted))
  end
  return records, taken
end

return partition.read(function()
  script.notes = request.explain and {}
  local matches, is_untidy = lifetimes.living(filter.rows(request.filter))
  local total = rows.count(matches)
  local before = request.anchor and paging.count_through(matches, request.sorts, request.anchor) or 0
  local start = before + request.skip
  local slots = paging.slots(matches, request.sorts, math.max(start, 0), request.size + math.min(start, 0))

  local anchors, records, taken = {}, {}, #slots
  if request.names then
    records, taken = read_records(slots)
    anchors[1] = slots[taken] and anchor_of(slots[taken])
  else
    entries.load(slots)
    for i, slot in ipairs(slots) do
      anchors[i] = anchor_of(slot)
    end
  end
  return { total, before, taken, is_untidy, anchors, records, script.notes or {} }
end)
