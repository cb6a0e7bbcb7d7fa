-- Deletes the letters whose ascending Seqs are in ARGV[2], and returns their headers.
if count == 0 then return '' end
local seqs, wanted, headers = ARGV[2], {}, {}
local n, first, last = #seqs / 8, sub(seqs, 1, 8), sub(seqs, -8)
for at = 1, #seqs, 8 do wanted[sub(seqs, at, at + 7)] = true end
local function goes(seq, _, member)
  if wanted[seq] then headers[#headers + 1] = sub(member, 1, HEADER_SIZE) end
  return wanted[seq]
end
if count <= 2 * n or holds(first, last) <= 2 * n then
  sift(first, last, n, goes)
else
  for seq in pairs(wanted) do sift(seq, seq, 1, goes) end
end
save()

while count > 0 and #headers > 0 do
  local span, spanFirst, spanLast = nextDue()
  if not span or holds(spanFirst, spanLast) > 0 then break end
  call('ZREM', due, span)
end
return table.concat(headers)
