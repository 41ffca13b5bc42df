#!lua flags=allow-oom
-- One step of working out a filter that is too long for a single script. The client keeps what it learns,
-- and gives it back as a "known" node, so nothing stays on the server between steps.
--
-- Keys and arguments: see index/partition.lua.
--   filter   see index/filter.lua
--   from     where to go on from: 0, then what the last step returned
--
-- Result: {a bitmap of matches or false, the slots of more matches (4 bytes each), the next `from` or false,
-- state.writes, the slots that are no matches although they may be among those}.
-- Failure: {"too_long"} when the filter has to be split further.

local bitmap = require("index.bitmap")
local filter = require("index.filter")
local judge = require("index.judge")
local partition = require("index.partition")
local postings = require("index.postings")
local rows = require("index.rows")
local script = require("index.script")
local unsettled = require("index.unsettled")

local ROWS_AT_ONCE = 32

-- Hands over the lists of many terms as they are stored: Python sets their bits in a tenth of Lua's time.
local function gather_terms(node, from)
  local position, terms = node[2], node[3]
  local index, bitmaps, lists = postings.open(position), {}, {}
  local heads = script.call("HMGET", index.heads, { unpack(terms, from + 1) })
  script.allot(0.8)
  for _, head in ipairs(heads) do
    from = from + 1
    if head and postings.is_bitmap(head) then
      bitmaps[#bitmaps + 1] = rows.key(postings.set(index, terms[from], head))
      script.spend(2 * partition.pass_us())
    elseif head then
      lists[#lists + 1] = postings.packed(index, terms[from], head) or partition.damaged(index.chunks)
    end
    if not script.has_time() then
      break
    end
  end
  local bits = bitmaps[1] and redis.call("GET", bitmap.combine("OR", bitmaps)) or false
  local wrong = {}
  if unsettled.affects(position) then
    local all, passing = unsettled.test(node)
    lists[#lists + 1] = postings.pack(passing.slots)
    wrong = rows.slots(require("index.algebra").subtract(all, passing))
  end
  return bits, table.concat(lists), from < #terms and from, wrong
end

-- Checks the candidates from a slot on, for as long as there is time.
local function sift(set, doubt, from)
  local key, matches = rows.key(set), {}
  script.allot(0.8)
  while from and script.has_time() do
    local slots
    slots, from = bitmap.slots(key, from, ROWS_AT_ONCE)
    for first = 1, #slots, ROWS_AT_ONCE do
      local last = math.min(first + ROWS_AT_ONCE - 1, #slots)
      local kept, seen = judge.sift({ unpack(slots, first, last) }, doubt, "stop")
      script.extend(matches, kept)
      if first + seen <= #slots and not script.has_time() then
        from = slots[first + seen]
        break
      end
    end
  end
  return false, postings.pack(matches), from or false
end

local function step(request)
  local node = request.filter
  if node[1] == "terms" then
    return gather_terms(node, request.from)
  end
  local set, doubt = filter.candidates(node)
  if doubt and set.count ~= 0 then
    return sift(set, doubt, request.from)
  elseif rows.is_listed(set) then
    return false, postings.pack(rows.slots(set)), false
  end
  return redis.call("GET", rows.key(set)), "", false
end

return partition.read(function(request)
  local bits, slots, from, wrong = step(request)
  return { bits, slots, from, partition.state.writes, postings.pack(wrong or {}) }
end)
