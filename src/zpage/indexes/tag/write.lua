-- Writing a tag index (see postings.lua).

local change = require("indexes.tag.heads")
local open = require("indexes.tag.index")
local partition = require("rows.partition")

local call = redis.call

local LONG_BYTES = 160 -- as in rows/entries.lua
local NO_TERM = ""

local write = { expect = open }

local function change_term(index, term, removed, added)
  local sizes, was = partition.state.sizes, call("HGET", index.heads, term)
  local head = change(index, term, was or "", removed, added)
  if head ~= "" then
    call("HSET", index.heads, term, head)
    sizes[index.position] = sizes[index.position] + (was and 0 or 1)
  elseif was then
    require("indexes.tag.lists").forget(index, { term })
  end
end

local function is_short(part)
  return not part or type(part) == "table" or part ~= true and #part <= LONG_BYTES
end

-- A long part, and any that would overtake the waiting jobs, is left to batch.lua and the backlog.
function write.row(position, row, _, before, after)
  if partition.state.backlog or not (is_short(before) and is_short(after)) then
    return false
  end
  local index = open(position)
  if type(before) == "table" or type(after) == "table" then
    local leaving, arriving = require("rows.parts").difference(before, after)
    for _, term in ipairs(arriving) do
      change_term(index, term, nil, row)
    end
    for term in pairs(leaving) do
      change_term(index, term, row)
    end
    return true
  end
  if partition.columns[position] then
    require("rows.columns").write(index.base, row, require("indexes.tag.codes").of(index, after))
  end
  if after ~= nil then
    change_term(index, after or NO_TERM, nil, row)
  end
  if before ~= nil then
    change_term(index, before or NO_TERM, row)
  end
  return true
end

function write.write(position, changed)
  return require("indexes.tag.batch").write(position, changed)
end

return write
