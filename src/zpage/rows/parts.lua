-- The parts of an entry that hold keys: one, none, or a list of them.

local entries = require("rows.entries")
local script = require("rows.script")

local parts = {}

-- A long list's part is one string, which is stored apart from the entry and is quick to pass around: the byte
-- 255, which begins no long key, then MessagePack strings that each hold a MessagePack list of keys.
-- Returns those runs, or nil for any other part.
function parts.runs(part)
  if type(part) == "string" and #part > entries.LONG_BYTES and string.byte(part) == 255 then
    return { select(2, cmsgpack.unpack(part)) } -- the first byte reads as a number
  end
end

-- The keys that a part stands for.
function parts.keys(part)
  if type(part) == "table" then
    return part
  end
  local runs, keys = parts.runs(part), {}
  if not runs then
    return { part or entries.NO_TERM }
  end
  for _, run in ipairs(runs) do
    script.extend(keys, cmsgpack.unpack(run))
  end
  script.spend(0.3 * #keys)
  return keys
end

-- The set of the keys that only the first part has, and the list of those that only the second has. Either may be nil.
function parts.difference(before, after)
  local leaving, arriving = before ~= nil and script.as_set(parts.keys(before)) or {}, {}
  for _, key in ipairs(after ~= nil and parts.keys(after) or {}) do
    arriving[#arriving + 1], leaving[key] = not leaving[key] and key or nil, nil
  end
  return leaving, arriving
end

-- A row's part, for a condition to test. A long one is charged to the budget each time, since each test scans it.
function parts.read(entry, row, position)
  local part = entry[position]
  if part == true then
    part = entries.part(entry, row, position)
    script.spend(#part / 400)
  end
  return part
end

local decoded = {}

-- Whether a row has one of `node.keys` at `node.position`.
function parts.has_any(node, entry, row)
  local part = parts.read(entry, row, node.position)
  if type(part) == "string" and #part > entries.LONG_BYTES then
    decoded[part] = decoded[part] or { list = parts.keys(part) }
    local long = decoded[part]
    if #node.keys < #long.list then
      long.set = long.set or script.as_set(long.list)
      for _, key in ipairs(node.keys) do
        if long.set[key] then
          return true
        end
      end
      return false
    end
    part = long.list
  end
  node.wanted = node.wanted or script.as_set(node.keys)
  if type(part) ~= "table" then
    return node.wanted[part or entries.NO_TERM]
  end
  for i = 1, #part do
    if node.wanted[part[i]] then
      return true
    end
  end
  return false
end

return parts
