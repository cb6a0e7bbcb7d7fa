package state

import "math"

// Unlimited is the MaxStorage of a relay that keeps nothing on its own disk.
const Unlimited = math.MaxInt64 / 2

// MaxStorage is the room for mail, files and stories in all tiers together. It does not block.
func (s *State) MaxStorage() int64 {
	switch c := &s.opts.Config; {
	case c.MaxStorage != 0 || !s.opened.Load():
		return int64(c.MaxStorage)
	case c.PostgresURL != "" && c.BucketEndpoint != "":
		return Unlimited
	}
	return max(s.DB.Used()+s.spare(), 0)
}

// disk is what MaxStorage asks of a machine.Disk.
type disk interface{ Spare() int64 }

// spare is the room for bodies, which may be on a far larger disk, until SQLite's own has none.
func (s *State) spare() int64 {
	if s.opts.Config.PostgresURL == "" && s.dataDisk.Spare() <= 0 {
		return min(s.bodyDisk.Spare(), 0)
	}
	return s.bodyDisk.Spare()
}

func (s *State) roomInSQL() int64 {
	if !s.opened.Load() || s.Tiers == nil {
		return s.MaxStorage()
	}
	return max(s.MaxStorage()-s.Tiers.Stats().InRedis.Bytes, 0)
}

func (s *State) roomInRedis() int64 { return max(s.MaxStorage()-s.DB.Used(), 0) }
