-- Looks terms up in one segment of a text index. segments/buckets.py has the format, and terms.py gives the terms' ids.
--
-- A segment's lists and bitmaps still have the rows that are no longer live in it.

local partition = require("rows.partition")
local rowset = require("rows.rowset")
local script = require("rows.script")

local byte, find = string.byte, string.find

local segment = {}

local MOST_TERMS, FEW_CANDIDATES = 8, 8
local SLOTS_PER_CHECK = 24 -- how many of a list can be read in the time that checking one row's text takes
local BYTES_AT_ONCE = 4000 -- a call returns fewer than 8,000 values

-- A term's posting, or nil: {count, and one of list, field and bitmap}. A short list's size stands in for its count.
local function look_up(bucket, id)
  local ids, sizes, lists, stubs, words = unpack(cmsgpack.unpack(bucket))
  local at = 0
  repeat
    at = find(ids, id, at + 1, true)
  until not at or at % 8 == 1
  if not at then
    return nil
  end
  local place, offset, stub = (at + 7) / 8, 0, 0
  for from = 1, place - 1, BYTES_AT_ONCE do
    local earlier = { byte(sizes, from, math.min(place - 1, from + BYTES_AT_ONCE - 1)) }
    for i = 1, #earlier do
      offset, stub = offset + earlier[i], earlier[i] == 0 and stub + 8 or stub
    end
  end
  local size = byte(sizes, place)
  if size > 0 then
    return { count = size, list = string.sub(lists, offset + 1, offset + size), words = words }
  end
  local count, number = struct.unpack("<I4I4", stubs, stub + 1)
  return { count = count, bitmap = number > 0 and number, field = ":" .. id, words = words }
end

-- The terms' postings, up to the first that is so rare that the rest cannot help. Nil if the segment lacks one.
-- It moves the rarest id to the front, since that is likely to end the next segment's search.
function segment.postings(index, stored, ids)
  local key, found, least = index:terms_key(stored), {}, math.huge
  for i = 1, #ids do
    local field = string.format("%d", struct.unpack(">I4", ids[i]) * stored.buckets / 2 ^ 32)
    local posting = look_up(redis.call("HGET", key, field) or partition.damaged(key), ids[i])
    script.spend(5)
    if not posting or posting.count < least then
      ids[1], ids[i], least = ids[i], ids[1], posting and posting.count
    end
    if not posting or posting.count <= FEW_CANDIDATES then
      return posting and { posting }
    end
    found[i] = posting
  end
  return found
end

-- A posting's rows. With `among`, which is in order too, only those that are also there.
local function rows_of(index, stored, posting, among)
  local key = index:terms_key(stored)
  local list = posting.list or redis.call("HGET", key, posting.field) or partition.damaged(key)
  local rows, count, row, gap = {}, 0, stored.first - 1, 0
  local place, wanted = 1, among and among[1] or -1
  for from = 1, #list, BYTES_AT_ONCE do
    local groups = { byte(list, from, from + BYTES_AT_ONCE - 1) }
    for i = 1, #groups do
      local group = groups[i]
      if group >= 128 then
        gap = (gap + group - 128) * 128
      else
        row, gap = row + gap + group, 0
        if row >= wanted then
          while among and wanted < row do
            place = place + 1
            wanted = among[place] or math.huge
          end
          if not among or wanted == row then
            count = count + 1
            rows[count] = row
          end
        end
      end
    end
  end
  script.spend(0.06 * #list)
  return rows
end

-- The rows that are in all these bitmaps, as a set of the partition's width.
local function dense_rows(index, stored, postings)
  local bitmap, keys = require("rows.bitmap"), {}
  for i, posting in ipairs(postings) do
    keys[i] = index:bitmap_key(stored, posting.bitmap)
  end
  partition.expect(unpack(keys))
  local key = keys[2] and bitmap.combine("AND", keys) or keys[1]
  if stored.first > 0 then
    local stretch = redis.call("GET", key)
    key = bitmap.blank()
    redis.call("SETRANGE", key, stored.first / 8, stretch)
    script.spend(#stretch / 500)
  elseif stored.span < 8 * partition.state.width then
    key = bitmap.widen(keys[2] and key or bitmap.copy(key))
  end
  return { key = key, count = not keys[2] and postings[1].count or nil }
end

local function by_count(left, right)
  return left.count < right.count
end

-- The live rows that have all the postings, and perhaps more if there are several: it goes from the rarest on, for
-- as long as narrowing costs less than checking the rows that it would spare.
function segment.rows(index, stored, postings)
  table.sort(postings, by_count)
  local rows, dense = nil, {}
  for i = 1, math.min(#postings, MOST_TERMS) do
    local posting = postings[i]
    if rows and #rows <= FEW_CANDIDATES then
      break
    elseif posting.bitmap then
      dense[#dense + 1] = posting
    elseif not rows or posting.count < SLOTS_PER_CHECK * #rows then
      rows = rows_of(index, stored, posting, rows)
    end
  end
  local sets = { rows and rowset.of(rows) }
  sets[#sets + 1] = dense[1] and dense_rows(index, stored, dense)
  if stored.live < stored.initial then
    partition.expect(index:rows_key(stored))
    sets[#sets + 1] = { key = index:rows_key(stored) }
  end
  return sets[2] and require("rows.algebra").intersect(sets) or sets[1]
end

return segment
