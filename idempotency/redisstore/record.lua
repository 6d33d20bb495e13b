-- The start of every script. KEYS are distinct. ARGV holds one claim record for
-- each key, then any done records, then the expiry in milliseconds. A script
-- replies with a position and a text for each key whose answer is unusual.
local keys, args, call = KEYS, ARGV, redis.call
local count, expiry = #keys, args[#args]
local replies = {}

local function reply(i, text)
  replies[#replies + 1] = i
  replies[#replies + 1] = text
end

-- read returns a value's kind, then its owner, spare time and tally. The kind
-- is nil if there is no value, or none that Drover wrote.
local function read(value)
  if not value then return nil end
  if #value <= 18 and value:find('^d:%x+$') then return 'done' end
  local owner, spare, tally = value:match('^c:([^:]*):(%d+):(%d+:%d+:%d+)$')
  if owner then return 'held', owner, spare, tally end
  tally = value:match('^r:(%d+:%d+:%d+)$')
  if tally then return 'released', nil, nil, tally end
end

-- A call costs more than the write it makes. Redis 8.4 can do a batch in one.
local has_msetex = count > 1 and (redis.REDIS_VERSION_NUM or 0) >= 0x080400

-- set_all writes values[offset + i] to every keys[i] and returns true, or writes
-- nothing: on older servers, without the right to MSETEX, or if condition fails.
local function set_all(values, offset, condition)
  if not has_msetex then return false end
  local list = {}
  for i = 1, count do
    list[2 * i - 1] = keys[i]
    list[2 * i] = values[offset + i]
  end
  list[2 * count + 1] = 'PX'
  list[2 * count + 2] = expiry
  list[2 * count + 3] = condition
  return redis.pcall('MSETEX', count, unpack(list)) == 1
end

