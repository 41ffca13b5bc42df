#!lua flags=allow-oom
-- One step of comparing the indexes with the entries. A difference is the failure {"damaged", key}.
--
-- Keys and arguments: see index/partition.lua.
--   step "shape"     the sizes of all keys agree with the state
--        "rows"      each row from the slot `from` on is where its entry says, in every index
--        "postings"  each posting of the index at `position`, from the HSCAN cursor `from` on, has its count
--
-- Result: {the next `from` or false, state.writes or false if postings are unsettled, how many pairs of row
-- and term were seen, and for a unique index the id keys of each group of rows that share a value,
-- and {slot, position, terms} for each piece of a long text, whose pairs the client counts since pieces share terms}.
-- The client adds up the pairs from both sides, which shows any posting that no entry accounts for.

local backlog = require("index.backlog")
local bitmap = require("index.bitmap")
local changes = require("index.changes")
local entries = require("index.entries")
local lifetimes = require("index.lifetimes")
local order = require("index.order")
local partition = require("index.partition")
local postings = require("index.postings")
local rows = require("index.rows")
local script = require("index.script")
local slices = require("index.slices")
local unsettled = require("index.unsettled")

local steps = {}
local pairs_seen, sharing, uncounted = 0, {}, {}

local function expect(is_true, key)
  if not is_true then
    partition.damaged(key)
  end
end

local function expect_within(key, whole)
  expect(bitmap.count(bitmap.combine("AND", { key, whole })) == bitmap.count(key), key)
end

function steps.shape(request)
  local state, live, position = partition.state, partition.key("live"), math.max(request.from, entries.ID)
  changes.expect_all()
  expect(bitmap.count(live) == state.rows and state.rows + state.holes == state.slots, live)
  expect(redis.call("HLEN", entries.key) == state.rows, entries.key)
  if partition.kinds[position] == "order" and order.open(position).count > 0 then
    local index = order.open(position)
    expect(redis.call("ZCARD", index.fences) == index.leaves - 1, index.fences)
    expect(bitmap.count(index.present) == index.count, index.present)
    expect_within(index.present, live)
    for _, slice in ipairs(slices.keys(index)) do
      expect_within(slice, index.present)
    end
  end
  return position < #partition.kinds and position + 1
end

local function expect_ordered(position, entry, slot)
  local index, key = order.open(position), entries.part(entry, slot, position)
  expect(redis.call("GETBIT", index.present, slot) == (key and 1 or 0), index.present)
  if key then
    local member = (position == entries.ID and "" or key) .. order.ending(entry[entries.ID], slot)
    expect(redis.call("ZSCORE", index.members, member) == "0", index.members)
    local leaf = slices.leaf(index, member)
    for bit, slice in ipairs(slices.keys(index)) do
      expect(redis.call("GETBIT", slice, slot) == math.floor(leaf / 2 ^ (bit - 1)) % 2, slice)
    end
    script.spend(5 + #index.slices)
  end
end

local function expect_posted(position, term, slot)
  local index = postings.open(position)
  local head = redis.call("HGET", index.heads, term)
  expect(head, index.heads)
  if postings.is_bitmap(head) then
    expect(redis.call("GETBIT", index.bits .. term, slot) == 1, index.bits .. term)
  else
    local listed = postings.packed(index, term, head) or ""
    expect(postings.find_slot(listed, slot), index.chunks)
  end
  script.spend(3)
end

local PIECE_WORK = 400

-- Checks a row's postings in one index from a piece on. Returns the piece to go on from, if time runs out.
local function expect_all_posted(position, entry, slot, first)
  if unsettled.affects(position) and unsettled.has(slot) then
    return nil
  end
  local cutter = backlog.cutter(position)
  local pieces, terms, seen = cutter.cut(entry, slot, position, PIECE_WORK), {}, {}
  local function visit(term)
    if not seen[term] then
      seen[term], terms[#terms + 1] = true, term
      expect_posted(position, term, slot)
    end
  end
  local following = first
  while pieces[following] and (following == first or script.has_time()) do
    script.spend(0.3 * cutter.each_term(pieces[following], visit))
    following = following + 1
  end
  if partition.kinds[position] == "text" and (first > 1 or pieces[following]) then
    uncounted[#uncounted + 1] = { slot, position, terms }
  else
    pairs_seen = pairs_seen + #terms
  end
  return pieces[following] and following
end

-- `from` is {slot, position, piece}, since one row can outlast the budget.
function steps.rows(request)
  if partition.state.rows == 0 then
    return false
  end
  local first_slot, first_position, first_piece = unpack(request.from == 0 and { 0, entries.ID, 1 } or request.from)
  local slots, after = bitmap.slots(rows.key(rows.everything()), first_slot, 200)
  script.allot(1)
  for _, slot in ipairs(slots) do
    local entry = entries.get(slot)
    for position = slot == first_slot and first_position or entries.ID, #entry do
      if partition.kinds[position] == "order" then
        expect_ordered(position, entry, slot)
      elseif partition.kinds[position] then
        local is_resumed = slot == first_slot and position == first_position
        local piece = expect_all_posted(position, entry, slot, is_resumed and first_piece or 1)
        if piece then
          return { slot, position, piece }
        end
      end
      if not script.has_time() then
        return { slot, position + 1, 1 }
      end
    end
  end
  return after and { after, entries.ID, 1 }
end

local function note_sharing(set)
  local holders = {}
  for _, slot in ipairs(bitmap.slots(rows.key(set), 0, 1000)) do
    local entry = entries.get(slot)
    holders[#holders + 1] = not lifetimes.has_expired(entry) and entry[entries.ID] or nil
  end
  sharing[#sharing + 1] = holders[2] and holders or nil
end

function steps.postings(request)
  local index, cursor = postings.open(request.position), request.from
  repeat
    local found
    cursor, found = unpack(redis.call("HSCAN", index.heads, cursor, "COUNT", "20"))
    for i = 1, #found, 2 do
      local term, head = found[i], found[i + 1]
      local set = postings.set(index, term, head)
      if postings.is_bitmap(head) then
        expect(bitmap.count(index.bits .. term) == set.count, index.bits .. term)
      else
        expect(#(postings.packed(index, term, head) or "") == 4 * set.count, index.chunks)
      end
      if set.count > 1 and term ~= entries.NO_TERM and partition.kinds[request.position] == "unique" then
        note_sharing(set)
      end
      pairs_seen = pairs_seen + set.count
    end
    script.spend(5 + 1.5 * #found)
  until cursor == "0" or not script.has_time()
  return cursor ~= "0" and cursor
end

return partition.read(function(request)
  local from = steps[request.step](request)
  return { from or false, not partition.state.backlog and partition.state.writes, pairs_seen, sharing, uncounted }
end)
