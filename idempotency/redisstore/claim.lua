if set_all(args, 0, 'NX') then return replies end

-- MGET gives false for a key of another type, where GET would fail the batch.
local values = call('MGET', unpack(keys))
for i = 1, count do
  local key, value = keys[i], values[i]
  local kind, owner, spare, tally = read(value)
  if not kind then
    call('SET', key, args[i], 'PX', expiry)
  elseif kind == 'done' then
    reply(i, value)
  else
    local _, caller, new_spare = read(args[i])
    local contested = kind == 'held' and owner ~= caller
    if contested and call('PTTL', key) > tonumber(spare) then
      reply(i, 'busy')
    else
      if contested then
        local failures, lapses, strikes = tally:match('(%d+):(%d+):(%d+)')
        tally = string.format('%s:%d:%s', failures, lapses + 1, strikes)
      end
      call('SET', key, 'c:' .. caller .. ':' .. new_spare .. ':' .. tally, 'PX', expiry)
      reply(i, tally)
    end
  end
end
return replies
