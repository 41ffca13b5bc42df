-- Begins every script. scripts.py fills in the three names in capitals, and puts numbers in place of the pieces' names.
--
-- Redis runs a script from the top on every call, and making its functions is a good part of a quick one.
-- So a piece that only some calls need is required where it is used, and costs the others nothing.
-- luacheck: ignore 113 211 212 221

-- A `require` whose pieces see these KEYS and ARGV, and run anew unless they are `shared`.
local function link(KEYS, ARGV, shared)
  local required = { ROOM }
  local function require(name)
    local piece = required[name]
    if piece then
      return piece
    elseif type(name) == "string" then -- it was put together at run time, and there may be no such piece
      local number = NUMBER_OF_NAME
      piece = number and require(number)
    elseif shared and shared[name] then
      piece = shared[name]
    else
      local PIECES
    end
    required[name] = piece
    return piece
  end
  return require
end

local require = link(KEYS, ARGV)

