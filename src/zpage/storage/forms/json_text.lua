-- Finds and replaces the members of a JSON object in its text, and leaves every other byte as it is.
--
-- cjson cannot do this: it rounds numbers to 14 digits, turns [] into {}, and reorders keys. It only decodes strings.

local script = require("rows.script")

local byte, find, gsub, match, sub = string.byte, string.find, string.gsub, string.match, string.sub

local json_text = {}

local QUOTE, BALANCED = 34, { [91] = "^%b[]", [123] = "^%b{}" }
local DEPTH = { [91] = 1, [123] = 1, [93] = -1, [125] = -1 }

-- Where the array or object that opens at `first` closes.
local function closing(plain, first, balanced)
  local _, last = find(plain, balanced, first)
  if last then -- which is right unless a string holds a bracket
    local bare, strings = gsub(sub(plain, first, last), '"[^"]*"', "")
    script.spend(1 + strings / 10 + #bare / 50)
    if select(2, find(bare, balanced)) == #bare and not find(bare, '"', 1, true) then
      return last
    end
  end
  local at, depth = first, 1
  while at and depth > 0 do
    at = find(plain, '["{}%[%]]', at + 1)
    local mark = at and byte(plain, at)
    if mark == QUOTE then
      at = find(plain, '"', at + 1, true)
    elseif mark then
      depth = depth + DEPTH[mark]
    end
  end
  script.spend(((at or #plain) - first) / 20)
  return at
end

local function decoded(escapes)
  script.spend(1)
  return cjson.decode('"' .. escapes .. '"')
end

-- cjson refuses half a surrogate pair, which JavaScript leaves when it cuts a string inside an emoji. It becomes
-- U+FFFD, as in values/types.py. Escaped backslashes and whole pairs go first, so that they are not taken for one.
local function without_half_pairs(token)
  script.spend(#token / 20)
  token = gsub(gsub(token, "\\\\", "\\u005c"), "\\u[dD][89abAB]%x%x\\u[dD][c-fC-F]%x%x", decoded)
  return (gsub(token, "\\u[dD][89a-fA-F]%x%x", "\\ufffd"))
end

-- What a string stands for, or nil if its escapes are wrong.
function json_text.unquote(token)
  if not find(token, "\\", 1, true) then
    return sub(token, 2, -2)
  end
  local is_valid, text = pcall(cjson.decode, token)
  if not is_valid then
    is_valid, text = pcall(cjson.decode, without_half_pairs(token))
  end
  return is_valid and text or nil
end

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

local function escape(character)
  return ESCAPES[character] or string.format("\\u%04x", byte(character))
end

function json_text.quote(text)
  return '"' .. gsub(text, '[%z\1-\31"\\]', escape) .. '"'
end

function json_text.is_number(text)
  local rest = match(text, "^%-?[1-9]%d*(.*)") or match(text, "^%-?0(.*)")
  rest = rest and (match(rest, "^%.%d+(.*)") or rest)
  return rest == "" or rest and find(rest, "^[eE][+-]?%d+$")
end

-- The object, or nil if the text is not one. It has `text`, `size`, and three positions for each member: where its
-- name begins, and where its value begins and ends. `places` has the number of the third, by name. Of two members
-- with one name the last counts, as in JavaScript and Python.
function json_text.parse(text)
  -- With the escapes blanked out, a string ends at the next quote.
  local plain = find(text, "\\", 1, true) and gsub(text, "\\.", "\\_") or text
  local at, places, size = match(plain, "^%s*{%s*()"), {}, 0
  local object = { text = text, places = places, size = 0 }
  script.spend(2 + #text / (plain == text and 150 or 25))
  if at and find(plain, "^}%s*$", at) then
    return object
  end
  while at do
    local name, first = match(plain, '^"([^"]*)"%s*:%s*()', at)
    local mark, _, last = first and byte(plain, first), nil, nil
    if mark == QUOTE then
      last = find(plain, '"', first + 1, true)
    elseif BALANCED[mark] then
      last = closing(plain, first, BALANCED[mark])
    elseif mark then
      _, last = find(plain, "^[%w.+-]+", first)
    end
    if not last then
      return nil
    elseif plain ~= text then
      name = json_text.unquote(sub(text, at, at + #name + 1)) or name
    end
    size = size + 3
    object[size - 2], object[size - 1], object[size], places[name] = at, first, last, size
    at = match(plain, "^%s*,%s*()", last + 1)
  end
  script.spend(size / 2)
  object.size = size
  return size > 0 and find(plain, "^%s*}%s*$", object[size] + 1) and object or nil
end

-- The text of a member's value, or nil.
function json_text.token(object, name)
  local place = object.places[name]
  return place and sub(object.text, object[place - 1], object[place])
end

-- The text with these members, given as names and tokens in turn. New ones go last.
function json_text.with(object, members)
  local text, changed, added, pieces, from = object.text, {}, {}, {}, 1
  for i = 1, #members, 2 do
    local place = object.places[members[i]]
    if place then
      changed[place] = members[i + 1]
    else
      added[#added + 1] = json_text.quote(members[i]) .. ":" .. members[i + 1]
    end
  end
  for place = 3, object.size, 3 do
    if changed[place] then
      pieces[#pieces + 1] = sub(text, from, object[place - 1] - 1) .. changed[place]
      from = object[place] + 1
    end
  end
  local last = object[object.size] or find(text, "{", 1, true)
  pieces[#pieces + 1] = sub(text, from, last) .. (added[1] and object.size > 0 and "," or "")
  return table.concat(pieces) .. table.concat(added, ",") .. sub(text, last + 1)
end

-- The text with a member under another name, or without it if `new` is false.
function json_text.moved(object, old, new)
  local text, place = object.text, object.places[old]
  local start, stop = object[place - 2], object[place]
  if new then
    local colon = match(sub(text, start, object[place - 1] - 1), '^.*"()')
    return sub(text, 1, start - 1) .. json_text.quote(new) .. sub(text, start + colon - 1)
  elseif place < object.size then
    return sub(text, 1, start - 1) .. sub(text, object[place + 1])
  end
  return sub(text, 1, object[place - 3] or start - 1) .. sub(text, stop + 1)
end

return json_text
