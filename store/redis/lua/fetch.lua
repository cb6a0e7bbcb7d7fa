-- Returns the front of the queue up to the weight ARGV[2], without the Seqs in ARGV[3]. An empty
-- string at the end says that there is more.
local room, skip, page = tonumber(ARGV[2]), {}, {}
if count == 0 then return page end
for at = 1, #ARGV[3], 8 do skip[sub(ARGV[3], at, at + 7)] = true end
walk('-', '+', math.floor(room / (256 + bytes / count)) + 1, function(member)
  local seq, _, _, _, weight = unpackString(HEADER, member)
  if skip[seq] then return end
  room = room - weight
  local full = room < 0 and #page > 0
  page[#page + 1] = full and '' or member
  return full
end)
return page
