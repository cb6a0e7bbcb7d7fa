-- Returns the letters behind the Seq in ARGV[2], up to the weight ARGV[3]. As in fetch.lua, an empty
-- string at the end says that there is more.
local room, page = tonumber(ARGV[3]), {}
if count == 0 then return page end
walk(through(ARGV[2]), '+', count, function(member)
  page[#page + 1] = room > 0 and member or ''
  if room <= 0 then return true end
  room = room - select(5, unpackString(HEADER, member))
end)
return page
