-- Begins every script. scripts.py follows it with `pieces`: for each shared file, a function that runs it.
--
-- Redis runs a script from the top on every call, and making its functions is a good part of a quick one.
-- So a piece that only some calls need is required where it is used, and costs the others nothing.
-- luacheck: ignore 211 221

local pieces
local required = {}

local function require(name)
  local piece = required[name]
  if not piece and pieces[name] then
    piece = pieces[name]()
    required[name] = piece
  end
  return piece
end

