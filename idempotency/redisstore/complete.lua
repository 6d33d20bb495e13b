local values = call('MGET', unpack(keys))
local skipped = {}
for i = 1, count do
  -- Nearly every value is the very claim that was written, and needs no reading.
  if values[i] ~= args[i] then
    local kind, owner = read(values[i])
    local _, caller = read(args[i])
    if kind == 'done' then
      skipped[i] = true
    elseif kind == 'held' and owner ~= caller then
      skipped[i] = true
      reply(i, 'lost')
    end
  end
end

if next(skipped) or not set_all(args, count) then
  for i = 1, count do
    if not skipped[i] then call('SET', keys[i], args[count + i], 'PX', expiry) end
  end
end
return replies
