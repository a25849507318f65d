-- With `plain_keys`, an exclusive lock also respects and takes the ordinary Redlock key of its
-- name. The hash decides among this namespace's clients, so they all give that key one value.

local function apply_with_plain_key(op, value)
  local name = string.sub(names[first], 2)
  local holder = redis.pcall('GET', name)
  if type(holder) == 'table' and string.sub(holder.err, 1, 9) ~= 'WRONGTYPE' then error(holder) end

  if holder and holder ~= key then
    if op.kind ~= RENEW then return apply(op, value, op.mode == EXCLUSIVE) end
    -- The holder's validity may rest on this entry, which must go on blocking (P1). But while an
    -- outsider has the key, it is no vote for a longer one.
    local new, answer, number, place = apply(op, value)
    if answer == DONE and op.mode == EXCLUSIVE then return new, IS_HELD end
    return new, answer, number, place
  end

  local new, answer, number, place = apply(op, value)
  local left = 0
  for _, e in ipairs(decode(new, op)) do
    if blocks(e) and e.mode == EXCLUSIVE then left = max(left, time_left(e)) end
  end
  if left > 0 then
    -- As in batch.lua, this lets holders renew on a node that is out of memory.
    if op.kind ~= ASK then call('HDEL', key, '') end
    call('SET', name, key, 'PX', string.format('%d', math.ceil(left / 1000)))
  elseif holder then
    call('DEL', name)
  end
  return new, answer, number, place
end

