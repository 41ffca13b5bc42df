-- Records as strings that each hold a JSON object. storage/records.lua has the contract.
--
-- A value's text is what a hash would hold, so a string loses its quotes here and null counts as absent. The layout's
-- `tokens` says by name how to write a text back: as a "scalar" (a number or a boolean), as the "json" that it
-- already is, or else as a string.

local json_text = require("storage.forms.json_text")
local partition = require("rows.partition")
local script = require("rows.script")

local byte, tokens, id_name = string.byte, partition.tokens, partition.digested[1]

local json = { reads_whole = true, scanned_bytes = 0 }

local QUOTE = 34
-- Longer records would hold the server for too long. values/limits.py has the same number.
local MOST_BYTES = 512 * 1024
-- What every field of such a record reads as. It is not UTF-8, so it suits none: see values/spellings.py.
local BROKEN, TOO_LONG = "\255The record is not valid JSON.", "\255The record is over the limit of 512 KiB for JSON."
local BOM = "\255The record is not valid JSON: it starts with a byte order mark."
-- JSON has no word for infinity, but a number too large for a float reads back as one.
local INFINITIES = { inf = "1e999", ["-inf"] = "-1e999" }
local OF_INFINITIES = { ["1e999"] = "inf", ["-1e999"] = "-inf" }

local latest = {} -- a write reads its record several times

-- The object at the key, or nil. One that is too long or not valid comes as an empty one with a `fault`.
local function open(key)
  local text = redis.pcall("GETRANGE", key, 0, MOST_BYTES)
  if type(text) == "table" then
    return not string.find(text.err, "WRONGTYPE", 1, true) and error(text) or nil
  elseif text ~= latest.text then
    if not string.find(text, "^%s*{") then
      return string.find(text, "^\239\187\191%s*{") and { text = text, places = {}, size = 0, fault = BOM } or nil
    elseif #text > MOST_BYTES then
      script.spend(#text / 150)
      latest = { text = text, places = {}, size = 0, fault = TOO_LONG }
    else
      latest = json_text.parse(text) or { text = text, places = {}, size = 0, fault = BROKEN }
    end
  end
  return latest
end

local function text_of(name, token)
  if not token or token == "null" then
    return false
  elseif tokens[name] == "json" then
    return token
  elseif byte(token) == QUOTE then
    return json_text.unquote(token) or BROKEN
  end
  return tokens[name] and OF_INFINITIES[token] or token
end

-- Some programs write a large number as a string, so that JavaScript does not round it. Such a one stays a string.
local function token_of(name, text, old)
  local kind = tokens[name]
  if kind == "json" or not text then
    return text or "null"
  elseif kind and not (old and byte(old) == QUOTE and json_text.is_number(string.sub(old, 2, -2))) then
    if text == "true" or text == "false" or INFINITIES[text] or json_text.is_number(text) then
      return INFINITIES[text] or text
    end
  end
  return json_text.quote(text)
end

local function save(key, text)
  script.spend(3 + #text / 50)
  redis.call("SET", key, text, "KEEPTTL")
end

function json.exists(key)
  if open(key) then
    return true
  end
  local found = redis.call("TYPE", key).ok
  return found ~= "none" and script.fail("wrong_type", key, found)
end

function json.read(key, names)
  local object, values = open(key), {}
  script.spend(3 + #names)
  json.scanned_bytes = json.scanned_bytes + (object and #object.text or 0)
  for i = 1, object and #names or 0 do
    local name = names[i]
    values[i] = name ~= id_name and object.fault or text_of(name, json_text.token(object, name))
  end
  return object and values
end

function json.peek(key, names)
  return json.read(key, names) or {}
end

-- The record's text after a write.
local function edited(key, names, columns, at, exists)
  local object, members = exists and open(key), {}
  local is_whole = not object or object.fault
  object = is_whole and { text = "{}", places = {}, size = 0 } or object
  for i, name in ipairs(names) do
    local text, old = columns[i][at], json_text.token(object, name)
    if is_whole or text ~= text_of(name, old) then
      members[#members + 1] = name
      members[#members + 1] = token_of(name, text, old)
    end
  end
  return json_text.with(object, members)
end

function json.expect_room(key, names, columns, at, exists, others, defaults)
  local object, given, members, besides = exists and open(key), 0, {}, 0
  if object and object.fault and object.fault ~= TOO_LONG and names[1] ~= id_name then -- only put replaces it
    script.fail("unreadable", key, string.sub(object.fault, 2))
  end
  for i, name in ipairs(names) do
    given = given + #name + #(columns[i][at] or "")
  end
  script.extend(members, others or {})
  for name, text in pairs(defaults or {}) do
    script.extend(members, { name, token_of(name, text) })
  end
  for _, text in ipairs(members) do
    besides = besides + #text + 2
  end
  -- An escape takes six bytes, so few records are near enough to be measured.
  local at_most = (object and #object.text or 2) + 6 * (given + besides) + 10 * #names
  if at_most <= MOST_BYTES then
    return
  elseif given > MOST_BYTES or object and object.fault == TOO_LONG then
    script.fail("too_long_for_json", key)
  end
  local text = edited(key, names, columns, at, exists)
  if #text > MOST_BYTES or members[1] and #json_text.with(json_text.parse(text), members) > MOST_BYTES then
    script.fail("too_long_for_json", key)
  end
end

function json.write(key, names, columns, at, exists)
  save(key, edited(key, names, columns, at, exists))
end

-- The id comes as its text, and the rest as the JSON that they are.
function json.others(key, is_known)
  local object, others, by_place = open(key), {}, {}
  for name, place in pairs(object and object.places or {}) do
    by_place[place] = not is_known[name] and name
  end
  for place = 3, object and object.size or 0, 3 do
    local name = by_place[place]
    local value = name and json_text.token(object, name)
    if name == id_name then
      value = text_of(name, value)
    end
    others[#others + 1] = value and { name, value } or nil
  end
  return others, {}
end

function json.write_others(key, others)
  if others[1] then
    save(key, json_text.with(open(key), others))
  end
end

function json.move(key, old, new)
  local object = open(key)
  if not (object and object.places[old]) then
    return false
  end
  local function move(name, to)
    object = json_text.parse(json_text.moved(object, name, to))
  end
  while new and object.places[new] do
    move(new, false)
  end
  move(old, new)
  while object.places[old] do
    move(old, false)
  end
  if #object.text > MOST_BYTES then
    return false
  end
  save(key, object.text)
  latest = object
  return true
end

return json
