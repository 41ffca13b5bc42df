-- Begins every script. scripts.py follows it with `pieces`: for each shared file, a function that runs it.
--
-- Redis runs a script from the top on every call, and making its functions is a good part of a quick one.
-- So a piece that only some calls need is required where it is used, and costs the others nothing.
-- luacheck: ignore 211 221 231

local pieces
local required, KEYS, ARGV = {}, KEYS, ARGV

-- From here on, pieces see these `keys` and `arguments`, and run anew unless they are in `required`.
local function enter(context)
  required, KEYS, ARGV = context.required, context.keys, context.arguments
end

local function require(name)
  local piece = required[name]
  if not piece and pieces[name] then
    piece = pieces[name]()
    required[name] = piece
  end
  return piece
end

