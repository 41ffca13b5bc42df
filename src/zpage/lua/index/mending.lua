-- Makes entries say what inspect.lua read from the hashes, and changes no hash. Harmless to repeat.
--
-- A row whose entry has changed since is left alone, because a zpage write has made it true. A hash that
-- another program has changed again is indexed as it was read, and its digest goes on showing the drift.
--
-- Keys and arguments: see index/partition.lua.
--   ids         the records' id keys, all different
--   seen        the digest that each one's entry had, or false
--   digests     the digest of each one's values, or false to take the row out
--   gone        whether each had no hash
--   positions, parts, blank   a part for every index (see store.lua)
--   misfits     {position, id key} wherever a row stands as having no value, because a new index cannot hold it
--   dry         whether only to compare
--   from        the row to begin with, from 1
--
-- Result: {the row to go on from; 0 if tidy.lua must follow, else false; how many rows differed or, when
-- `dry`, their id keys}.

local changes = require("index.changes")
local entries = require("index.entries")
local hashes = require("index.hashes")
local ids = require("index.ids")
local lifetimes = require("index.lifetimes")
local partition = require("index.partition")
local postings = require("index.postings")

local request = partition.request
local positions, parts = request.positions, request.parts

local function true_entry(row, key)
  local deadline = hashes.deadline(key)
  if not request.digests[row] or deadline == nil then
    return nil
  end
  local entry = { unpack(request.blank) }
  entry[entries.DIGEST], entry[entries.ID], entry[entries.EXPIRY] = request.digests[row], request.ids[row], deadline
  for i = 1, #positions do
    entry[positions[i]] = parts[i][row]
  end
  return entry
end

-- A long list may be stored in either form: see postings.lua.
local function is_same(stored, part)
  if type(stored) == "table" and part then
    return cmsgpack.pack(stored) == cmsgpack.pack(postings.terms(part))
  end
  return stored == part
end

local function differs(old, slot, new)
  if not old or not new or #old ~= #new or old[entries.DIGEST] ~= new[entries.DIGEST] then
    return old or new
  end
  for position, kind in ipairs(partition.kinds) do
    if kind and not is_same(entries.part(old, slot, position), new[position]) then
      return true
    end
  end
  return false
end

local differed = {}

local function mend_row(row)
  local id = request.ids[row]
  local key, is_newest = hashes.key(id), ids.is_newest(id)
  local slot = not is_newest and ids.slot(id) or nil
  local old, new = slot and entries.get(slot), true_entry(row, key)
  local is_back = request.gone[row] and hashes.read(key, partition.digested)
  if (old and old[entries.DIGEST] or false) == request.seen[row] and not is_back and differs(old, slot, new) then
    local has_run_out = not new and lifetimes.has_expired(old)
    differed[#differed + 1] = not has_run_out and id or nil
    if not request.dry then
      changes.replace(slot, new, is_newest)
      if is_newest then
        ids.record(id)
      end
    end
  end
end

return function()
  changes.expect_all()
  for _, misfit in ipairs(request.dry and {} or request.misfits) do
    redis.call("SADD", partition.index_base(misfit[1]) .. "misfits", misfit[2])
  end
  local row = request.from
  repeat
    mend_row(row)
    row = row + 1
  until row > #request.ids or changes.should_pause()
  changes.flush()
  return { row, partition.state.backlog and 0 or false, request.dry and differed or #differed }
end
