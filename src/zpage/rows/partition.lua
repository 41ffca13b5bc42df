-- The partition that a script works on. Every script over a collection takes:
--
--   KEYS[1]  the partition's state: MessagePack with the schema's version and the counters below
--   KEYS[2]  a key that never exists. While the hash slot migrates, a cluster refuses a script whose keys
--            are not all in one place, so none can be cut off half way.
--   ARGV[1]  the layout, in MessagePack: see storage/layout.py
--   ARGV[2]  the request, in MessagePack; each script lists its fields
--   ARGV[3]  and those after it, for a large request: see large.lua
--
-- and can reply {"stale"} when the layout is not the installed one, or {"damaged", key}.
--
-- State:
--   rows, extent        how many rows are in use, and how many there are, free ones included
--   holes, first_hole   how many rows are free, and where to start looking for one
--   width               the bytes of every bitmap
--   last_id             the highest id
--   revision            see log.lua
--   codes               see indexes/tag/codes.lua
--   evicted             the eviction mark at the last sweep (see storage/lifetimes.lua)
--   alone_at            when the server was last seen to be a primary with no replicas (see write/applying.lua)
--   backlog             how many changes to postings are waiting
--   sizes, leaves       by an index's position: how many members or terms it has, and how many leaves

local script = require("rows.script")

-- A run of values is several times as quick to unpack as a list or a map, which grows its table by steps.
local decode = cmsgpack.unpack
local home, base, prefix, version, whole_ids, leaf_size, budget_us, kinds, columns, digested, covers, rest =
  decode(ARGV[1])

local partition = {
  home = home,
  base = base,
  prefix = prefix,
  version = version,
  whole_ids = whole_ids,
  leaf_size = leaf_size,
  budget_us = budget_us,
  kinds = { decode(kinds) },
  columns = { decode(columns) },
  digested = { decode(digested) },
  covers = { decode(covers) },
  request = decode(ARGV[2]),
  -- By position, what an index asks of the client after this write (see `maintain` in indexes/kind.py).
  due = {},
}
for name, value in next, rest do
  partition[name] = value
end
if ARGV[3] then
  require("rows.large").restore(partition.request, cmsgpack.unpack(ARGV[3]))
end
script.budget_us = budget_us

local EXPIRY = 3 -- as in entries.lua

local scratch_keys, is_reading = {}, false

function partition.key(name)
  return partition.base .. name
end

-- What the keys of the index at a position begin with.
function partition.index_base(position)
  return partition.base .. string.format("%d:", position)
end

-- Whether any row can be over (see storage/lifetimes.lua).
function partition.can_end()
  return partition.state.sizes[EXPIRY] > 0 or partition.keep_age
end

-- The estimated cost of reading one bitmap once.
function partition.pass_us()
  return 1 + partition.state.width / 20000
end

-- A key that is deleted when the script ends.
function partition.scratch()
  local key = partition.home .. string.format("scratch:%d", #scratch_keys)
  if is_reading and not scratch_keys[1] then
    pcall(redis.set_repl, redis.REPL_NONE) -- a host that lacks it replicates them, which does no harm
    -- This finds out whether the server takes writes. It also lets a full one go on, which refuses only a first write.
    local reply = redis.pcall("DEL", key)
    if type(reply) == "table" then
      error("NOSCRATCH " .. reply.err, 0) -- see wire/refusals.py
    end
  end
  scratch_keys[#scratch_keys + 1] = key
  return key
end

function partition.damaged(key)
  script.fail("damaged", key)
end

function partition.assert(is_intact, key)
  if not is_intact then
    partition.damaged(key)
  end
end

-- Fails unless all the keys exist, so that a lost one is never read as empty.
function partition.expect(...)
  if redis.call("EXISTS", ...) < select("#", ...) then
    for _, key in ipairs({ ... }) do
      if redis.call("EXISTS", key) == 0 then
        partition.damaged(key)
      end
    end
  end
end

function partition.save()
  redis.call("SET", KEYS[1], cmsgpack.pack(partition.state))
end

-- Fails with {"uncovered", a position and a key for each} if a pruned filter met keys that it does not cover.
function partition.expect_covered()
  local uncovered = partition.uncovered
  if uncovered then
    partition.uncovered = nil
    script.fail("uncovered", cmsgpack.pack(uncovered))
  end
end

function partition.open()
  local stored = redis.call("GET", KEYS[1])
  partition.state = stored and cmsgpack.unpack(stored)
  if not stored or partition.state.version ~= partition.version then
    script.fail("stale")
  end
end

function partition.close()
  for first = 1, #scratch_keys, 1000 do
    redis.call("DEL", unpack(scratch_keys, first, math.min(first + 999, #scratch_keys)))
  end
end

local function open_then(main)
  partition.open()
  local result = main(partition.request)
  partition.expect_covered()
  return result
end

-- Replies {"ok", result of main} or main's failure.
function partition.run(main)
  local finished, failure, result = pcall(script.attempt, open_then, main)
  partition.close()
  if not finished then
    error(failure, 0)
  end
  return failure or { "ok", result }
end

-- The same for a script that writes nothing but scratch keys, which stay out of the AOF and the replicas.
-- wire/scripts.py knows such a script by this call.
function partition.read(main)
  is_reading = true
  return partition.run(main)
end

return partition
