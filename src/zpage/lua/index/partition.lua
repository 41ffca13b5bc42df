-- The partition that a script works on. Every script over a collection takes:
--
--   KEYS[1]  the partition's state: MessagePack with the schema's version and the counters below
--   KEYS[2]  a key that never exists. While the slot migrates, a cluster refuses a script whose keys
--            are not all in one place, so none can be cut off half way.
--   ARGV[1]  the layout, in MessagePack (ops/layout.py): version, home, base, prefix, whole_ids,
--            leaf_size, budget_us, kinds, digested, covers, keep_position, keep_count
--   ARGV[2]  the request, in MessagePack; each script lists its fields
--
-- and can reply {"stale"} when the layout is not the installed one, or {"damaged", key}.
--
-- State: rows; slots (ever handed out); holes (of those, free now); first_hole (none is lower); width (of
-- every bitmap, in bytes); last_id; writes; evicted; backlog (its jobs); tags_wait (whether any is for tags);
-- and two lists by an index's position: sizes (its members or terms) and leaves.

local script = require("index.script")

local partition = cmsgpack.unpack(ARGV[1])

partition.request = cmsgpack.unpack(ARGV[2])
script.budget_us = partition.budget_us

local scratch_keys = {}

function partition.key(name)
  return partition.base .. name
end

-- What the keys of the index at a position begin with.
function partition.index_base(position)
  return partition.base .. string.format("%d:", position)
end

-- The estimated cost of reading one bitmap once.
function partition.pass_us()
  return 1 + partition.state.width / 20000
end

-- A key that is deleted when the script ends.
function partition.scratch()
  local key = partition.home .. string.format("scratch:%d", #scratch_keys)
  scratch_keys[#scratch_keys + 1] = key
  return key
end

function partition.damaged(key)
  script.fail("damaged", key)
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

local unruled

-- Notes a term that an abridged filter does not cover (see filter.lua).
function partition.ask_ruling(position, term)
  unruled = unruled or {}
  unruled[#unruled + 1], unruled[#unruled + 2] = position, term
end

-- Fails with {"unruled", a position and a term for each} if there were any, so that the client can add them.
function partition.expect_rulings()
  if unruled then
    script.fail("unruled", cmsgpack.pack(unruled))
  end
end

local function open_then(main)
  local stored = redis.call("GET", KEYS[1])
  partition.state = stored and cmsgpack.unpack(stored)
  if not stored or partition.state.version ~= partition.version then
    script.fail("stale")
  end
  local result = main(partition.request)
  partition.expect_rulings()
  return result
end

-- Replies {"ok", result of main} or main's failure.
function partition.run(main)
  local finished, failure, result = pcall(script.attempt, open_then, main)
  for first = 1, #scratch_keys, 1000 do
    redis.call("DEL", unpack(scratch_keys, first, math.min(first + 999, #scratch_keys)))
  end
  if not finished then
    error(failure, 0)
  end
  return failure or { "ok", result }
end

-- The same for a script that writes nothing but scratch keys, which stay out of the AOF and the replicas.
function partition.read(main)
  redis.set_repl(redis.REPL_NONE)
  return partition.run(main)
end

return partition
