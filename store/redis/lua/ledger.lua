-- Applies the changes in ARGV[2] to a ledger, and returns its messages and bytes before them.
-- A ledger is a hash: its totals under 't', and under each deadline the mail that expires by then.
local ledger, now, changes = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local TOTALS, AMOUNT = '>dddd', '>dd'
local count, bytes, soonest, latest = 0, 0, math.huge, 0
local stored = redis.call('HGET', ledger, 't')
if stored then count, bytes, soonest, latest = struct.unpack(TOTALS, stored) end

local lapsed = now >= soonest
if lapsed then
  count, bytes, soonest = 0, 0, math.huge
  local fields = redis.call('HGETALL', ledger)
  for i = 1, #fields, 2 do
    local deadline = fields[i] ~= 't' and struct.unpack('>I4', fields[i])
    if deadline and deadline <= now then
      redis.call('HDEL', ledger, fields[i])
    elseif deadline then
      local n, size = struct.unpack(AMOUNT, fields[i + 1])
      count, bytes, soonest = count + n, bytes + size, math.min(soonest, deadline)
    end
  end
end

local before, wasLatest = { count, bytes }, latest
if not lapsed and changes == '' then return before end
for at = 1, #changes, 20 do
  local field = string.sub(changes, at, at + 3)
  local deadline, moreN, moreSize = struct.unpack('>I4dd', changes, at)
  local amount, n, size = stored and redis.call('HGET', ledger, field), 0, 0
  if amount then n, size = struct.unpack(AMOUNT, amount) end
  count, bytes = count - n, bytes - size
  n, size = n + moreN, math.max(size + moreSize, 0)
  if n > 0 then
    redis.call('HSET', ledger, field, struct.pack(AMOUNT, n, size))
    count, bytes = count + n, bytes + size
    soonest, latest = math.min(soonest, deadline), math.max(latest, deadline)
  elseif amount then
    redis.call('HDEL', ledger, field)
  end
end

if count == 0 then
  redis.call('DEL', ledger)
else
  redis.call('HSET', ledger, 't', struct.pack(TOTALS, count, bytes, soonest, latest))
  if latest > wasLatest then redis.call('EXPIRE', ledger, string.format('%d', latest - now)) end
end
return before
