-- One step of finding the rows for many terms (see query/filter/step.lua).

local bitmap = require("rows.bitmap")
local packing = require("rows.packing")
local partition = require("rows.partition")
local postings = require("indexes.tag.postings")
local rowset = require("rows.rowset")
local script = require("rows.script")

-- The terms' lists are returned as they are stored, because Python sets their bits in a tenth of Lua's time.
return function(node, from)
  local position, terms = node.position, node.keys
  local index, bitmaps, lists = postings.open(position), {}, {}
  local heads = script.call("HMGET", index.heads, { unpack(terms, from + 1) })
  script.allot(0.8)
  for _, head in ipairs(heads) do
    from = from + 1
    if head and postings.is_bitmap(head) then
      bitmaps[#bitmaps + 1] = rowset.key(postings.set(index, terms[from], head))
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
  if partition.state.backlog then
    local passing, failing = require("indexes.tag.backlog").test(node)
    lists[#lists + 1], wrong = packing.pack(passing.rows), failing.rows
  end
  return bits, table.concat(lists), from < #terms and from, wrong
end
