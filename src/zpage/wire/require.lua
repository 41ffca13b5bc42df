-- Begins every script. scripts.py replaces the line that declares PIECES with what the script can require.
--
-- Redis runs a script from the top on every call, and making its functions is a good part of a quick one.
-- So a piece that only some calls need is required where it is used, and costs the others nothing.
-- luacheck: ignore 211 212 221

-- A `require` whose pieces see these KEYS and ARGV, and run anew unless they are in `required`.
local function link(KEYS, ARGV, required)
  local function require(name)
    local piece = required[name]
    if piece then
      return piece
    end
    local PIECES
    required[name] = piece
    return piece
  end
  return require
end

local require = link(KEYS, ARGV, {})

