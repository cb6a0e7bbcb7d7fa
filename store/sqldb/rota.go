package sqldb

// Keys are hashes, so what one commit changes lies all over labels and usage. In a large table each
// change has a page to itself, and SQLite writes a page whole. So changes wait in memory, and are
// written a sector of the keys at a time, when many share a page and most have been undone.
const sectors = 256

func (k accountKey) sector() uint8 { return uint8(uint64(k) >> 56) }

// rota gives the sectors their turns. It goes round at the pace of the work that comes in, which
// bounds both what waits and what a commit has to do beyond its own work.
type rota struct {
	next uint8
	owed int64          // work that has not led to a turn yet
	seen [sectors]int64 // how far the changes went at each sector's last turn
}

// rotaFrom starts a rota with no change waiting up to position.
func rotaFrom(position int64) *rota {
	r := new(rota)
	for sector := range r.seen {
		r.seen[sector] = position
	}
	return r
}

// due returns how many turns some more work calls for.
func (r *rota) due(work, perRound int64) int {
	perTurn := perRound / sectors
	r.owed += work
	turns := min(r.owed/perTurn, sectors)
	r.owed %= perTurn
	return int(turns)
}

// turn returns the sector whose changes, which go up to position, are to be written now.
func (r *rota) turn(position int64) (sector uint8) {
	sector, r.seen[r.next] = r.next, position
	r.next++
	return sector
}

// written is the position up to which no change waits.
func (r *rota) written() int64 { return r.seen[r.next] }
