-- What all scripts on a queue begin with. It drops expired letters before anything else is done.
--
-- letters  sorted set with all scores 0, so ordered by its members, which start with the Seq
-- totals   hash: the queue's totals under 't', and the share of each sender that has mail in it
-- due      sorted set: spans of letters that were written together, scored by when they expire
local letters, totals, due = KEYS[1], KEYS[2], KEYS[3]
local now = tonumber(ARGV[1])
local call, pack, unpackString, sub = redis.call, struct.pack, struct.unpack, string.sub

-- A letter's header: Seq, notifiable, expires, size, weight, sender; then the payer. See member.go.
local HEADER, HEADER_SIZE = '>c8BI4I4I4c16', 53
local TOTALS, SHARE, SPAN = '>dddddd', '>dd', '>c8c8I4'

local count, bytes, notifiable, heaviest, soonest, latest = 0, 0, 0, 0, math.huge, 0
local shares, changed = {}, false

-- Seqs stay strings, and only Redis compares them: Lua's numbers are too narrow, and its string
-- order follows the locale. The byte after a Seq is never 255.
local function from(seq) return '[' .. seq end
local function through(seq) return '(' .. seq .. '\255' end
local function holds(first, last) return call('ZLEXCOUNT', letters, from(first), through(last)) end

local function shareOf(sender)
  local share = shares[sender]
  if not share then
    local stored = count > 0 and call('HGET', totals, sender)
    share = stored and { unpackString(SHARE, stored) } or { 0, 0 }
    shares[sender] = share
  end
  return share
end

local function tally(sign, sender, size, notifies)
  local share = shareOf(sender)
  share[1], share[2] = share[1] + sign, share[2] + sign * size
  count, bytes, notifiable = count + sign, bytes + sign * size, notifiable + sign * notifies
  changed = true
end

-- Visits the letters in a range until visit returns true. It reads about a megabyte at a time, and
-- not many more letters than are expected.
local function walk(min, max, expected, visit)
  local step = math.max(2, math.min(expected + 1, 256, math.floor(2 ^ 20 / heaviest)))
  repeat
    local members = call('ZRANGEBYLEX', letters, min, max, 'LIMIT', '0', string.format('%d', step))
    for i = 1, #members do
      if visit(members[i]) then return end
    end
    min = #members == step and through(sub(members[step], 1, 8))
  until not min
end

-- Deletes the letters from first to last that goes picks, neighbours in one command.
local function sift(first, last, expected, goes)
  local runFirst, runLast
  local function cut()
    if runFirst and count > 0 then call('ZREMRANGEBYLEX', letters, from(runFirst), through(runLast)) end
    runFirst = nil
  end
  walk(from(first), through(last), expected, function(member)
    local seq, notifies, expires, size, _, sender = unpackString(HEADER, member)
    if goes(seq, expires, member) then
      tally(-1, sender, size, notifies)
      runFirst, runLast = runFirst or seq, seq
    else
      cut()
    end
  end)
  cut()
end

local function clear()
  call('UNLINK', letters, totals, due)
  count, bytes, notifiable, heaviest, soonest, latest = 0, 0, 0, 0, math.huge, 0
  shares, changed = {}, false
end

local function save()
  if not changed then return end
  if count <= 0 then return clear() end
  call('HSET', totals, 't', pack(TOTALS, count, bytes, notifiable, heaviest, soonest, latest))
  for sender, share in pairs(shares) do
    if share[1] > 0 then
      call('HSET', totals, sender, pack(SHARE, share[1], share[2]))
    else
      call('HDEL', totals, sender)
    end
  end
  changed = false
end

-- Returns the span that expires first, then its first Seq, last Seq and expiry.
local function nextDue()
  local span = call('ZRANGE', due, '0', '0')[1]
  if span then return span, unpackString(SPAN, span) end
end

local stored = call('HGET', totals, 't')
if stored then
  count, bytes, notifiable, heaviest, soonest, latest = unpackString(TOTALS, stored)
end
if now >= latest then
  clear()
elseif now >= soonest then
  local span, first, last, expires = nextDue()
  while span and expires <= now do
    sift(first, last, count, function(_, letterExpires) return letterExpires <= now end)
    call('ZREM', due, span)
    span, first, last, expires = nextDue()
  end
  soonest, changed = expires or latest, true
  save()
end

