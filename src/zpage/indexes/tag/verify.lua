-- Compares a tag index with the entries: first each posting's count, then that each row is in its postings.
--
-- The cursor is {scan} for HSCAN's cursor, and then {row, piece}, since one row's tags can take several scripts.

local backlog = require("indexes.tag.backlog")
local bitmap = require("rows.bitmap")
local codes = require("indexes.tag.codes")
local entries = require("rows.entries")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local rowset = require("rows.rowset")
local script = require("rows.script")
local walk = require("rows.walk")

local assert = partition.assert

local function verify_postings(position, scan)
  local index, total, sharing = postings.open(position), 0, {}
  repeat
    local found
    scan, found = unpack(redis.call("HSCAN", index.heads, scan, "COUNT", "20"))
    for i = 1, #found, 2 do
      local term, head = found[i], found[i + 1]
      local set = postings.set(index, term, head)
      if postings.is_bitmap(head) then
        assert(bitmap.count(index.bits .. term) == set.count, index.bits .. term)
      else
        assert(#(postings.packed(index, term, head) or "") == 4 * set.count, index.chunks)
      end
      if set.count > 1 and term ~= entries.NO_TERM and (partition.unique or {})[position] then
        local holders = require("indexes.tag.find").holders(position, term)
        sharing[#sharing + 1] = bitmap.rows(rowset.key(holders), 0, 1000)
      end
      total = total + set.count
    end
    script.spend(5 + 1.5 * #found)
  until scan == "0" or not script.has_time()
  local rest = not partition.request.only_duplicates and { row = 0, piece = 1 }
  return scan ~= "0" and { scan = scan } or rest, total, sharing
end

local function assert_posted(index, term, row)
  local head = redis.call("HGET", index.heads, term)
  assert(head, index.heads)
  if postings.is_bitmap(head) then
    assert(redis.call("GETBIT", index.bits .. term, row) == 1, index.bits .. term)
  else
    assert(postings.find_row(postings.packed(index, term, head) or "", row), index.chunks)
  end
  script.spend(3)
end

local function assert_coded(index, position, row, term)
  local cell, key = require("rows.columns").read(position, 2, row)
  if cell ~= codes.UNCODED then
    assert(cell == (term and redis.call("HGET", index.base .. "codes", term) or codes.NO_VALUE), key)
  end
end

local function verify_rows(position, cursor)
  local index, total, piece = postings.open(position), 0, 1
  local following = walk(rowset.everything(), cursor.row, function(row, entry)
    local pieces = not backlog.is_unsettled(row) and backlog.pieces(entry, row, position) or {}
    if partition.columns[position] and entry[position] ~= nil then
      assert_coded(index, position, row, entries.part(entry, row, position))
    end
    piece = row == cursor.row and cursor.piece or 1
    while pieces[piece] do
      for _, term in ipairs(cmsgpack.unpack(pieces[piece])) do
        assert_posted(index, term, row)
        total = total + 1
      end
      piece = piece + 1
      if pieces[piece] and not script.has_time() then
        return true
      end
    end
    piece = 1
  end)
  return following and { row = following, piece = piece }, -total
end

return function(position, cursor)
  if cursor and cursor.row then
    return verify_rows(position, cursor)
  elseif partition.columns[position] then
    local base = partition.index_base(position)
    local count = redis.call("HLEN", base .. "codes") + redis.call("LLEN", base .. "spare")
    assert(count == partition.state.codes[position], base .. "codes")
  end
  return verify_postings(position, cursor and cursor.scan or "0")
end
