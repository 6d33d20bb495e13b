-- Applies one fleet.Request to a scope's hash; see fleet.Store for the rules
-- and docs/tuning.md for the format. Times are in microseconds.
local key, id = KEYS[1], ARGV[1]
local function arg(i) return tonumber(ARGV[i]) end
local sequence, limit, holding, want = arg(2), arg(3), arg(4), arg(5)
local interval, span, booked = arg(6), arg(7), arg(8)
local ttl, trust, recovery, rate_recovery, turn, horizon = arg(9), arg(10), arg(11), arg(12), arg(13), arg(14)
local keep_seconds = ARGV[15]

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Lua would print a time with an exponent, and lose digits.
local function pack(...)
  return string.format(string.rep(' %.0f', select('#', ...)), ...):sub(2)
end

local heard, slots_from, starts_from = now, now + recovery, now + rate_recovery
local members = {}
local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local n = {}
  for word in fields[i + 1]:gmatch('%d+') do n[#n + 1] = tonumber(word) end
  if fields[i] == ':state' then
    heard, slots_from, starts_from = n[1], n[2], n[3]
  else
    members[fields[i]] = {
      sequence = n[1], expires = n[2], held = n[3], want = n[4],
      granted = n[5], interval = n[6], first = n[7], last = n[8],
    }
  end
end

local me = members[id]
if me and me.expires > now and sequence <= me.sequence then
  return {me.granted, me.first - now}
end

local function counts(m) return m.interval <= interval or m.last <= now + horizon end

local taken, wants, tail = 0, {{id = id, want = want}}, math.max(now, starts_from)
for other, m in pairs(members) do
  if m.held > 0 and now - heard >= trust then
    slots_from = now + recovery
  end
  if counts(m) then
    tail = math.max(tail, m.last)
  end
  if other ~= id then
    if m.expires > now then
      taken = taken + m.held
      wants[#wants + 1] = {id = other, want = m.want}
    elseif m.last <= now then
      redis.call('HDEL', key, other)
    elseif m.held > 0 then
      redis.call('HSET', key, other, pack(m.sequence, m.expires, 0, 0, 0, m.interval, m.first, m.last))
    end
  end
end

-- Members that want no more than an even split get what they want. The rest
-- split what is left, and take turns if that is less than one each.
local function fair_share()
  table.sort(wants, function(a, b) return a.want < b.want end)
  local left, modest = limit, 0
  while modest < #wants and wants[modest + 1].want * (#wants - modest) <= left do
    modest = modest + 1
    if wants[modest].id == id then return want end
    left = left - wants[modest].want
  end
  local rivals, rank = #wants - modest, 0
  for i = modest + 1, #wants do
    if wants[i].id < id then rank = rank + 1 end
  end
  if left < rivals then
    rank = (rank + math.floor(now / turn)) % rivals
  end
  return math.floor(left / rivals) + (rank < left % rivals and 1 or 0)
end

local granted = math.max(0, math.min(fair_share(), limit - taken))
if now < slots_from then
  granted = math.min(granted, holding)
end

local last = now + booked
if me then
  last = counts(me) and me.last or now
end
local first = math.max(tail, last)
if span > 0 then
  last = first + span
end

redis.call('HSET', key, ':state', pack(now, slots_from, starts_from),
  id, pack(sequence, now + ttl, math.max(granted, holding), want, granted, interval, first, last))
redis.call('EXPIRE', key, keep_seconds)
return {granted, first - now}
