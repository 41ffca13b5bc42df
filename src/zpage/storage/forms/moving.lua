-- Changes a form (see storage/records.lua) while a field is renamed or dropped, so that every record reads as if
-- it were changed already.
--
-- The layout's `move` is {the field's old name, its new one, whether it is dropped}. A dropped field's new name is only
-- for the digest, which covers its value until lifecycle/move.lua has taken that out.
--
-- Another program may write either name meanwhile, and nothing shows which of two values is the later. So a record
-- that has two keeps both, and reads as it will after the rename.

local partition = require("rows.partition")

local old, new, is_dropped = unpack(partition.move)

return function(form)
  local read, write, others, expect_room = form.read, form.write, form.others, form.expect_room

  -- Renames the field in a record. Returns false if that would overwrite a value.
  function form.rename(key)
    local values = read(key, { old, new }) or {}
    if not (values[1] and values[2]) or values[1] == values[2] then
      form.move(key, old, (values[1] or not values[2]) and new)
      return true
    end
    return false
  end

  function form.read(key, names)
    local asked = { unpack(names) }
    asked[#names + 1] = old
    local values = read(key, asked)
    local unmoved = values and table.remove(values)
    for i = 1, unmoved and #names or 0 do
      values[i] = values[i] or names[i] == new and unmoved
    end
    return values
  end

  function form.peek(key, names)
    return form.read(key, names) or {}
  end

  -- The names to write to. A record is renamed after the write, since it may have no room for the new name before.
  local function as_stored(key, names, exists)
    local values = exists and not is_dropped and read(key, { old, new })
    if not values or values[2] or not values[1] then
      return names
    end
    local stored = {}
    for i, name in ipairs(names) do
      stored[i] = name == new and old or name
    end
    return stored
  end

  form.expect_room = expect_room
    and function(key, names, columns, at, exists, ...)
      return expect_room(key, as_stored(key, names, exists), columns, at, exists, ...)
    end

  function form.write(key, names, columns, at, exists, is_copy)
    local is_renaming = exists and not is_dropped
    local has_new = is_renaming and read(key, { new })[1]
    if has_new and not form.rename(key) then
      for i, name in ipairs(names) do
        if name == new and not columns[i][at] then -- or the old value would be read in place of none
          form.move(key, old, false)
        end
      end
    end
    write(key, as_stored(key, names, exists), columns, at, exists, is_copy)
    if is_renaming and not has_new then
      form.rename(key)
    end
  end

  function form.others(key, is_known)
    local found, ttls_ms = others(key, setmetatable({ [old] = true }, { __index = is_known }))
    for i = #ttls_ms, 1, -1 do
      if ttls_ms[i][1] == old and is_dropped then
        table.remove(ttls_ms, i)
      elseif ttls_ms[i][1] == old then
        ttls_ms[i][1] = new
      end
    end
    return found, ttls_ms
  end
end
