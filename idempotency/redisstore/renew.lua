local values = call('MGET', unpack(keys))
for i = 1, count do
  local kind, owner = read(values[i])
  local _, caller = read(args[i])
  if not kind or owner == caller then
    call('SET', keys[i], args[i], 'PX', expiry)
  else
    reply(i, 'lost')
  end
end
return replies
