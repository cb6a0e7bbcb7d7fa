-- Returns the queue's messages, bytes and notifiable messages; the messages and bytes of each
-- sender in ARGV[2]; and for each Seq in ARGV[3], 1 if it is there.
local reply = { count, bytes, notifiable }
for at = 1, #ARGV[2], 16 do
  local share = shareOf(sub(ARGV[2], at, at + 15))
  reply[#reply + 1] = share[1]
  reply[#reply + 1] = share[2]
end
for at = 1, #ARGV[3], 8 do
  local seq = sub(ARGV[3], at, at + 7)
  reply[#reply + 1] = count > 0 and holds(seq, seq) or 0
end
return reply
