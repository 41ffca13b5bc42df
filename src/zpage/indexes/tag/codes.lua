-- The column of a tag index on a field with one value (see rows/columns.lua). A cell is the code of its term.
--
--   codes   a hash from term to its code: 2 bytes, lowest first
--   spare   a list of the codes that are free again. A term keeps its code for as long as it has a posting.
--
-- `state.codes` has the highest code that each index has given out, so that losing a key never gives one out twice.
-- A row gets no code if all are in use, or if its change goes through the backlog, since its posting may come later.

local partition = require("rows.partition")
local script = require("rows.script")

local call = redis.call

local UNCODED, NO_VALUE = "\0\0", "\255\255"
local MOST = math.min(256 * partition.leaf_size, 65536) - 2

local codes = { UNCODED = UNCODED, NO_VALUE = NO_VALUE }

-- The cell for a row's part, which is false for no value and nil for a free row. A new term gets a code.
function codes.of(position, base, term)
  if not term then
    return term == false and NO_VALUE or UNCODED
  end
  local key = base .. "codes"
  local code = call("HGET", key, term)
  if code then
    return code
  end
  local given = partition.state.codes
  code = call("LPOP", base .. "spare")
  if not code and given[position] >= MOST then
    return UNCODED
  elseif not code then
    given[position] = given[position] + 1
    code = struct.pack("<I2", given[position])
  end
  call("HSET", key, term, code)
  return code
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
