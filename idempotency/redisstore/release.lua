local values = call('MGET', unpack(keys))
for i = 1, count do
  local _, owner = read(values[i])
  local _, caller, _, tally = read(args[i])
  if owner == caller then
    if tally == '0:0:0' then
      call('DEL', keys[i])
    else
      call('SET', keys[i], 'r:' .. tally, 'PX', expiry)
    end
  end
end
return replies
