-- Deletes records. Those that are missing, or that fail `only_if`, are passed over.
--
-- Fields, besides those of guards.lua:
--   ids   the records' id keys, all different
--
-- Result: {how many ids it got through in the time, how many were deleted, how many failed `only_if`}.
-- Failures: those of lookup.lua, and {"uncovered", keys}; nothing is deleted then.

local changes = require("indexes.changes")
local lookup = require("write.lookup")
local partition = require("rows.partition")
local script = require("rows.script")

return function(operation)
  local found, verdicts = {}, {}
  local function guard(record)
    lookup.guard(operation, record)
  end
  for i, id in ipairs(operation.ids) do
    if i > 1 and not script.has_time() then
      break
    end
    found[i] = lookup.find(id)
    local failure = found[i].exists and script.attempt(guard, found[i])
    verdicts[i] = failure and failure[1] or "doomed"
    if failure and failure[1] ~= "unmet" and failure[1] ~= "missing" then
      script.fail(unpack(failure))
    end
  end

  partition.expect_covered()
  changes.expect_all()
  if #found > 1 then -- a single delete may share the script, and its budget
    script.allot(0.5)
  end
  local passed, deleted, unmet = 0, 0, 0
  repeat
    passed = passed + 1
    local record = found[passed]
    if verdicts[passed] == "doomed" then
      if record.row then
        changes.replace(record.row, nil)
      end
      deleted = deleted + redis.call("UNLINK", record.key)
    elseif verdicts[passed] == "unmet" then
      unmet = unmet + 1
    end
  until passed == #found or not script.has_time()
  return { passed, deleted, unmet }, 0, unmet > 0
end
