-- With `plain_keys`, an exclusive lock also respects and takes the ordinary Redlock key of its
-- name. The hash decides among this namespace's clients, so they all give that key one value.

local function apply_with_plain_key(op, value)
  local name = string.sub(names[first], 2)
  local holder = redis.pcall('GET', name)
  if type(holder) == 'table' and string.sub(holder.err, 1, 9) ~= 'WRONGTYPE' then error(holder) end
  local outsider = holder and holder ~= key
  local new, answer, number, place = apply(op, value, outsider and op.mode == EXCLUSIVE)
  if not outsider then
    local left = 0
    for _, e in ipairs(decode(new)) do
      if blocks(e) and e.mode == EXCLUSIVE then left = max(left, time_left(e)) end
    end
    if left > 0 then
      call('SET', name, key, 'PX', string.format('%d', math.ceil(left / 1000)))
    elseif holder then
      call('DEL', name)
    end
  end
  return new, answer, number, place
end

