-- Stores all of the letters ARGV[3...], which ascend by Seq, and returns 1. It stores none and
-- returns 0 if one is there already, or if a total is above its ceiling in ARGV[2]: first the
-- queue's, then each sender's. The limits themselves are applied by the caller.
local ceilings = ARGV[2]
if count > 0 then
  local maxCount, maxBytes, at = unpackString('>I4I4', ceilings)
  if count > maxCount or bytes > maxBytes then return 0 end
  while at <= #ceilings do
    local sender
    sender, maxCount, maxBytes, at = unpackString('>c16I4I4', ceilings, at)
    local share = shareOf(sender)
    if share[1] > maxCount or share[2] > maxBytes then return 0 end
  end
  if holds(sub(ARGV[3], 1, 8), sub(ARGV[#ARGV], 1, 8)) > 0 then
    for i = 3, #ARGV do
      local seq = sub(ARGV[i], 1, 8)
      if holds(seq, seq) > 0 then return 0 end
    end
  end
else
  for at = 9, #ceilings, 24 do shares[sub(ceilings, at, at + 15)] = { 0, 0 } end
end

local wasLatest = latest
local span, length, spanFirst, spanLast, spanExpires = {}, 0
local function writeSpan()
  call('ZADD', letters, unpack(span, 1, length))
  call('ZADD', due, string.format('%d', spanExpires), pack(SPAN, spanFirst, spanLast, spanExpires))
  soonest, latest, length = math.min(soonest, spanExpires), math.max(latest, spanExpires), 0
end
for i = 3, #ARGV do
  local seq, notifies, expires, size, weight, sender = unpackString(HEADER, ARGV[i])
  if length > 0 and (expires ~= spanExpires or length == 1000) then writeSpan() end -- unpack has a limit
  if length == 0 then spanFirst, spanExpires = seq, expires end
  span[length + 1], span[length + 2], length, spanLast = '0', ARGV[i], length + 2, seq
  if weight > heaviest then heaviest = weight end
  tally(1, sender, size, notifies)
end
writeSpan()
save()
if latest > wasLatest then
  local ttl = string.format('%d', latest - now)
  for i = 1, 3 do call('EXPIRE', KEYS[i], ttl) end
end
return 1
