-- Writes the column of a tag index on a field with one value (see rows/columns.lua). A cell is the code of its term.
--
--   codes   a hash from term to its code: 2 bytes, lowest first
--   spare   a list of the codes that are free again. A term keeps its code for as long as it has a posting.
--
-- `state.codes` has the highest code that each index has given out, so that losing a key never gives one out twice.
-- A row gets no code if all are in use, or if its change goes through the backlog, since its posting may come later.

local columns = require("rows.columns")
local partition = require("rows.partition")
local script = require("rows.script")

local call = redis.call

local UNCODED, NO_VALUE = "\0\0", "\255\255"
local MOST = math.min(256 * partition.leaf_size, 65536) - 2

local codes = { UNCODED = UNCODED, NO_VALUE = NO_VALUE }

local function new_code(position, base, term)
  local state, code = partition.state, call("LPOP", base .. "spare")
  if not code and state.codes[position] >= MOST then
    return UNCODED
  elseif not code then
    state.codes[position] = state.codes[position] + 1
    code = struct.pack("<I2", state.codes[position])
  end
  call("HSET", base .. "codes", term, code)
  return code
end

-- `queued`, if given, is true at the place of each row whose change goes through the backlog.
function codes.write(position, base, rows, parts, queued)
  local cells, code_of = { false }, rows[2] and {}
  for i = 1, #rows do
    local term = parts[i]
    local cell = (term == nil or queued and queued[i]) and UNCODED or not term and NO_VALUE or code_of and code_of[term]
    if not cell then
      cell = call("HGET", base .. "codes", term) or new_code(position, base, term)
      if code_of then
        code_of[term] = cell
      end
    end
    cells[i] = cell
  end
  columns.write(base, rows, cells)
end

-- Takes back the codes of terms that no row has any more.
function codes.release(position, terms)
  local base, state, spare = partition.index_base(position), partition.state, {}
  if state.sizes[position] == 0 then
    call("UNLINK", base .. "codes", base .. "spare")
    state.codes[position] = 0
    return
  end
  for _, code in ipairs(script.call("HMGET", base .. "codes", terms)) do
    spare[#spare + 1] = code or nil
  end
  script.call("HDEL", base .. "codes", terms)
  script.call("RPUSH", base .. "spare", spare)
end

return codes
